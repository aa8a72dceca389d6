"""Questions and failures that go to a person. Slack's own SDK judges the bodies."""

import asyncio
import json
import re
import time
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from slack_sdk.models.blocks import Block
from slack_sdk.models.metadata import Metadata

from sova.directory import health
from sova.exchange.people import slack
from sova.exchange.people.links import Link, Links
from sova.model.content import Message, Part
from sova.model.lifecycle import State
from sova.model.task import Status
from tests.calls.harness import KEYS, Refused, failure, state, until
from tests.peers.scripted import ScriptedWebhook, echo

MARKUP = "<!channel> <@U1> <https://example.org|here> </blockquote><script>x()</script> \u202e&amp;"


@pytest.fixture
def visit(sova, session):
    """A link names the port of the node that wrote it, and a test's node gets another at each start."""

    async def open_link(link, form=None, method=None):
        url = sova.url + link[link.index("/answer/") :]
        async with session.request(method or ("GET" if form is None else "POST"), url, data=form) as response:
            return response, await response.text()

    return open_link


async def link_of(webhook, number=0):
    await until(lambda: len(webhook.accepted) > number)
    return webhook.accepted[number]["metadata"]["event_payload"]["link"]


def check_with_slack(body):
    for sent, block in zip(body["blocks"], Block.parse_all(body["blocks"]), strict=True):
        assert block.to_dict() == sent  # It validates, and drops what it does not know.
    assert Metadata(**body["metadata"]).to_dict() == body["metadata"]


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


async def test_a_person_answers_a_question_as_its_owner(sova, agent, alice, webhook, visit, session, caplog):
    caplog.set_level("DEBUG", "sova")
    await sova.serve(agent, notify=webhook.url, config={"egress": {}})
    sova.node.site.telemetry.access_log = type("Log", (), {"write": (lines := []).append})
    carol = alice.but({"Sova-On-Behalf-Of": "carol"})
    task, asked = await carol.paused(agent)
    link = await link_of(webhook)
    check_with_slack(webhook.accepted[0])
    assert link.startswith(sova.url) and link in webhook.accepted[0]["text"]
    for method in ("HEAD", "GET"):
        response, page = await visit(f"{link}?answer=a-preview", method=method)
    assert response.status == 200 and "Which one?" in page
    assert state(await carol.get(task)) == "input-required"
    assert (await visit(link, {"answer": "Blå\r\none"}))[0].status == 200
    answer = await agent.receive()
    assert (answer.text, answer.message["taskId"]) == ("Blå\none", asked.job.id)
    answer.complete()
    await carol.sees(task, "completed")
    admin = {"Authorization": f"Bearer {sova.home.admin_key.read_text().strip()}"}
    async with session.get(f"{sova.url}/api/audit", headers=admin) as response:
        audit = await response.text()
    assert re.search(r'alice/carol"[^}]*"answer_by_link"', audit)
    assert lines and link.rpartition(".")[2] not in audit + repr(lines) + caplog.text


async def test_of_racing_clicks_one_counts_and_the_link_never_answers_a_later_question(
    sova, agent, alice, webhook, visit
):
    await sova.serve(agent, notify=webhook.url)
    task, _ = await alice.paused(agent)
    link = await link_of(webhook)
    await sova.restart()
    agent.on["send"] = lambda turn: turn.ask("And when?")
    clicks = await asyncio.gather(*(visit(link, {"answer": f"click {it % 2}"}) for it in range(6)))
    assert sorted(response.status for response, _ in clicks) == [200] + [410] * 5
    await until(lambda: "And when?" in json.dumps(webhook.accepted))
    second = await link_of(webhook, -1)
    await sova.restart()
    for form in (None, {"answer": "again"}):
        response, page = await visit(link, form)
        assert response.status == 410 and "out of date" in page
    assert len(agent.turns) == 2 and (await visit(second))[0].status == 200
    await alice.cancel(task)
    assert (await visit(second, {"answer": "late"}))[0].status == 410


async def test_what_an_agent_says_stays_text_in_the_message_and_on_the_page(sova, agent, alice, webhook, visit):
    await sova.serve(agent, config={"notify": webhook.url})
    agent.on["send"] = lambda turn: turn.ask(MARKUP)
    await alice.but({"Sova-On-Behalf-Of": "<!here>"}).send()
    response, page = await visit(link := await link_of(webhook))
    assert set(re.findall(r"<[^>]*>", json.dumps(webhook.accepted))) == {f"<{link}|Answer>"}
    tags = dict(tags_of(page))
    assert "script" not in tags and "&lt;/blockquote&gt;" in page and "\u202e" not in page
    assert tags["label"]["for"] == tags["textarea"]["id"] and tags["html"]["lang"] == "en"
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'sha256-")
    assert (response.headers["Referrer-Policy"], response.headers["Cache-Control"]) == ("no-referrer", "no-store")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("<>&@!a😀\n\x1b", max_size=12), st.sampled_from([1, 300, 3000]), st.sampled_from(State))
def test_any_text_makes_a_body_within_block_kits_rules(text, times, its_state):
    notice = slack.Notice("a" * 100, text, "t", Status(its_state, Message(parts=[Part(text * times)])))
    body = slack.body(notice, "https://sova.example/answer/x")
    check_with_slack(body)
    words = body["blocks"][1]["text"]
    assert words["type"] == "plain_text" and 0 < len(words["text"].encode("utf-16-le")) <= 6000
    assert not re.search(r"[<>\x1b]|&(?!(amp|lt|gt);)", words["text"])


def test_a_link_with_any_character_changed_is_not_read():
    links, link = Links(b"key"), Link("a-task", 7, 1_900_000_000)
    token = links.write(link)
    assert links.read(token) == link and Links(b"other").read(token) is None
    assert not any(links.read(token[:at] + it + token[at + 1 :]) for at in range(len(token)) for it in ("", "8", "é"))


async def test_bad_links_and_bad_forms_change_nothing(sova, agent, alice, webhook, visit, monkeypatch):
    await sova.serve(agent, notify={"url": webhook.url, "link_expiry": "1h"})
    task, _ = await alice.paused(agent)
    link = await link_of(webhook)
    bad = [(link[:-1], {"answer": "x"}), (link, {"answer": " "}), (link, b"answer=%ff"), (link, b"x" * 300_000)]
    assert [(await visit(*it))[0].status for it in bad] == [401, 400, 400, 413]
    assert (await visit(link, {"answer": "x"}, "PUT"))[0].status == 405
    with monkeypatch.context() as later:
        now = time.time()
        later.setattr("sova.api.answer.time", type("Clock", (), {"time": lambda: now + 3601}))
        for form in (None, {"answer": "x"}):
            response, page = await visit(link, form)
            assert response.status == 410 and "expired" in page and "Which one?" not in page
    assert state(await alice.get(task)) == "input-required" and (await visit(link))[0].status == 200


async def test_a_link_is_worth_no_more_than_its_owners_key(sova, agent, alice, webhook, visit):
    await sova.serve(agent, notify=webhook.url)
    await alice.paused(agent)
    link = await link_of(webhook)
    await sova.serve(agent, notify=webhook.url, config={"callers": {"bob": {"key": KEYS["bob"]}}})
    assert (await visit(link, {"answer": "x"}))[0].status == 403 and len(agent.turns) == 1


async def test_notices_outlast_a_crash_and_an_answered_question_is_left_out(sova, agent, alice, webhook):
    await sova.serve(agent, notify=webhook.url)
    webhook.status = 503
    (answered, _), (waiting, _) = await alice.paused(agent), await alice.paused(agent)
    await alice.completed(agent, task=answered)
    assert (await alice.call("ListTaskPushNotificationConfigs", taskId=waiting["id"])).get("configs", []) == []
    await sova.crash()
    webhook.status = 200
    await sova.start()
    assert waiting["id"] in await link_of(webhook)


async def test_an_agent_chooses_its_webhook_and_its_occasions(sova, agent, alice, webhook):
    own = await ScriptedWebhook().start()
    others = {"quiet": {"url": agent.url, "notify": False}, "plain": agent.url}
    config = {"notify": webhook.url, "agents": others}
    await sova.serve(agent, notify={"url": own.url, "on": "failure"}, config=config)
    await alice.but(agent="quiet").paused(agent)
    await alice.paused(agent)
    await alice.but(agent="plain").paused(agent)
    agent.on["send"] = lambda turn: turn.http(429)
    with pytest.raises(Refused):
        await alice.send()
    agent.on["send"] = lambda turn: turn.status("failed", "Out of paper")
    await alice.send()
    await link_of(own), await link_of(webhook)
    await own.close()
    told = [(it["metadata"]["event_type"], it["blocks"][0]["text"]["text"]) for it in own.accepted + webhook.accepted]
    assert told == [("sova_failure", "agent could not finish a task"), ("sova_question", "plain has a question")]


async def test_a_failure_is_shown_and_a_dead_letter_can_be_sent_again_once(
    sova, agent, alice, webhook, visit, monkeypatch
):
    monkeypatch.setattr(health, "TICK", 0.02)
    await sova.serve(agent, offline="queue", notify=webhook.url)
    agent.on["send"] = lambda turn: turn.status("failed", "Out of paper")
    await alice.send("printed")
    _, page = await visit(shown := await link_of(webhook))
    assert "Out of paper" in page and "form" not in dict(tags_of(page))
    assert (await visit(shown, {"force": "yes"}))[0].status == 410
    agent.on["send"] = lambda turn: turn.hang_up()
    assert failure(await alice.send("maybe")) == "OUTCOME_UNKNOWN"
    link = await link_of(webhook, 1)
    assert dict(tags_of((await visit(f"{link}?force=yes"))[1]))["input"]["name"] == "force"
    assert len(await alice.tasks()) == 2
    agent.on["send"] = echo
    assert (await visit(link, {}, "POST"))[0].status == 400
    await asyncio.gather(*(visit(link, {"force": "yes"}) for _ in range(4)))
    assert (await visit(link, {"force": "yes"}))[0].status == 410
    tasks = await alice.tasks()
    assert len(tasks) == 3
    await alice.sees(tasks[0], "completed")
    assert [it.text for it in agent.turns] == ["printed", "maybe", "maybe"]
