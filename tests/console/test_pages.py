"""The console in Chromium, against a real Sova and an agent on the official SDK."""

import base64
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console import screenshot
from tests.console.markup import CARD, markup
from tests.console.visitor import KEYS
from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.processes import ROOT, wait_until

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
PHONE = {"viewport": {"width": 360, "height": 740}}


@pytest.fixture
def send(api):
    def send(caller, *parts, agent="echo", wait=True):
        parts = [{"text": it} if type(it) is str else it for it in parts]
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts}
        body = {"message": message, "configuration": {"returnImmediately": not wait}}
        return api(caller, "POST", f"/agents/{agent}/message:send", json=body)["task"]["id"]

    return send


def downloaded(visitor, file):
    with visitor.page.expect_download() as saving:
        file.get_by_role("button", name="Download").click()
    return Path(saving.value.path()).read_bytes()


def test_a_key_signs_in_to_the_page_that_was_asked_for_until_signing_out(visit):
    alice = visit(None, "tasks")
    alice.foreseen = ["401.*/api/"]
    key = alice.page.get_by_label("Key")
    key.fill("not-a-key-at-all-0123456789")
    key.press("Enter")
    expect(alice.page.get_by_role("alert")).to_be_visible()
    key.fill(KEYS["alice"])
    key.press("Enter")
    alice.sees("Your calls")
    assert KEYS["alice"] not in alice.page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    alice.press("Sign out")
    expect(key).to_be_visible()
    alice.page.reload()
    expect(key).to_be_visible()


def test_a_link_signs_in_once_and_leaves_the_address(visit, api):
    link = api("alice", "POST", "/api/session/links")["url"]
    alice = visit(None)
    alice.foreseen = ["401.*/api/"]
    alice.page.goto(link)
    expect(alice.page.get_by_role("banner")).to_contain_text("alice")
    assert "link=" not in alice.page.url
    alice.context.clear_cookies()
    alice.go("tasks")
    alice.sees("Your session has ended")
    alice.page.goto(link)
    expect(alice.page.get_by_role("alert")).to_contain_text("link")


def test_an_issuer_signs_in_to_the_page_that_was_asked_for(visit):
    carol = visit(None, "tasks")
    carol.foreseen = ["401.*/api/session"]
    carol.page.get_by_role("link", name="Continue with corp").click()
    carol.page.locator("[name=login]").fill("carol")
    carol.page.locator("[name=password]").fill("any")
    carol.press("Sign-in")
    carol.press("Continue")
    carol.sees("No tasks yet")
    assert carol.page.url == f"{carol.url}/console#/tasks"
    carol.go("playground")
    carol.page.goto(f"{carol.url}/console#csrf=0")
    expect(carol.page.get_by_label("Key")).to_be_visible()
    carol.page.reload()
    expect(carol.page.get_by_role("banner")).to_contain_text("carol at 127.0.0.1")


def test_agents_are_found_by_need_and_described_in_any_format(visit):
    alice = visit("alice")
    names = alice.main.locator("a.name")
    expect(names).to_have_text(["add", "away", "echo", "front", "marked", "town.crier"])
    alice.page.keyboard.press("/")
    alice.page.keyboard.type("zeppelin")
    alice.sees("No agent matches")
    alice.page.get_by_role("searchbox").fill("ability")
    expect(names).to_have_text(["marked"])
    alice.page.reload()
    expect(names).to_have_text(["marked"])
    names.click()
    alice.page.get_by_label("Format").select_option("wot")
    alice.sees("securityDefinitions")


def snippets_of(visitor):
    expect(visitor.page.get_by_role("tab").first).to_be_visible()
    read = """all => Object.fromEntries(all.map(tab => {
        tab.click();
        return [tab.textContent, document.querySelector("[role=tabpanel] pre").textContent];
    }))"""
    return visitor.page.get_by_role("tab").evaluate_all(read)


def run_each(snippets):
    """What each program printed."""
    python, node = [sys.executable, "-c"], ["node", "--input-type=module", "-e"]
    runners = {"Python": python, "OpenAI": python, "JavaScript": node, "AG-UI": node}
    env = {"SOVA_KEY": KEYS["alice"], "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    options = {"env": os.environ | env, "cwd": ROOT / "tests/peers/node", "stdout": subprocess.PIPE, "text": True}
    runs = {name: subprocess.Popen([*runners.get(name, ["sh", "-c"]), it], **options) for name, it in snippets.items()}
    return {name: run.communicate()[0] for name, run in runs.items()}


ANSWERS = {
    "A2A": lambda it: it["task"]["artifacts"][0]["parts"][0]["text"],
    "JavaScript": lambda it: it["task"]["artifacts"][0]["parts"][0]["text"],
    "ACP": lambda it: it["output"][0]["parts"][0]["content"],
    "AConP": lambda it: it["output"]["values"]["text"],
    "ANP": lambda it: it["result"]["text"],
    "Agora": lambda it: it["body"],
    "WoT": lambda it: it["text"],
}


def test_the_snippets_run_and_carry_the_agents_example_as_text(visit):
    alice = visit("alice", "agents/marked")
    snippets = snippets_of(alice)
    server = json.loads(snippets.pop("MCP").replace("${SOVA_KEY}", KEYS["alice"]))["mcpServers"]["marked"]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    headers = server["headers"] | {"Accept": "application/json, text/event-stream"}
    assert "serverInfo" in alice.context.request.post(server["url"], headers=headers, data=request).text()

    [example] = CARD["skills"][0]["examples"]
    assert snippets.keys() == {*ANSWERS, "CLI", "Python", "OpenAI", "AG-UI"}
    for name, said in run_each(snippets).items():
        assert (ANSWERS[name](json.loads(said)) if name in ANSWERS else said.splitlines()[0]) == example, name


def test_a_function_is_described_and_its_snippets_give_it_arguments(visit):
    alice = visit("alice", "agents/add")
    alice.sees("Skills", "supportedInterfaces")
    snippets = snippets_of(alice)
    for name, said in run_each({name: snippets[name] for name in ANSWERS}).items():
        assert re.search(r"sum\W+41\b", said), (name, said)


def test_a_question_is_answered_in_the_playground_and_the_timeline_tells_of_it(visit):
    alice = visit("alice", "playground/echo")
    alice.say("ask")
    alice.sees(QUESTION)
    alice.sees_state("input required")
    alice.say("chunks 3")
    alice.sees_state("completed")
    expect(alice.main.locator(".artifact .text")).to_have_text("0 1 2")
    expect(alice.main.get_by_text(QUESTION)).to_have_count(1)
    alice.page.get_by_role("link", name="Timeline").last.click()
    alice.sees("Waiting for an answer", "0 1 2")


def test_a_stream_shows_as_it_comes_and_can_be_canceled(visit):
    alice = visit("alice", "playground/echo")
    alice.say("chunks 9 600")
    expect(alice.main.locator(".artifact .text")).to_have_text("0")
    alice.sees_state("working")
    alice.press("Cancel task")
    alice.sees_state("canceled")
    alice.say("fail")
    alice.sees(FAILURE)
    alice.say("reply at once")
    expect(alice.main.locator(".reply").last).to_contain_text("reply at once")


@pytest.mark.parametrize("size", [256, 5 * 2**20], ids=["inline", "uploaded"])
def test_attached_files_come_back_whole(visit, size):
    content = bytes(range(256)) * (size // 256)
    alice = visit("alice", "playground/echo")
    files = [("all.bin", "application/octet-stream", content), ("dot.gif", "image/gif", PIXEL)]
    picker = alice.page.locator("input[type=file]")
    picker.set_input_files([{"name": name, "mimeType": kind, "buffer": it} for name, kind, it in files])
    alice.say("these")
    reply = alice.main.locator(".reply")
    expect(reply.get_by_role("img", name="dot.gif")).to_have_js_property("naturalWidth", 1)
    assert downloaded(alice, reply.locator(".file").first) == content


def test_a_skill_offers_its_arguments_and_long_numbers_stay_whole(visit):
    alice = visit("alice", "playground/add")
    alice.page.get_by_label("Skill").select_option("add")
    assert json.loads(alice.page.get_by_label("Message").input_value()) == {"number": 0, "more": 41}
    alice.say("{")
    expect(alice.page.get_by_text("That is not JSON")).to_be_visible()
    alice.say('{"number": 9007199254740993, "more": 2}')
    expect(alice.main.locator(".reply pre")).to_contain_text('"sum": 9007199254740995')


def test_a_call_through_a_system_shows_on_its_map_in_its_slice_and_as_a_hop(visit, send):
    task = send("ops", "Hear ye", agent="front")
    ops = visit("ops", "systems")
    expect(ops.main.locator(".box > strong")).to_have_text(["front", "crier", "emergency"])
    expect(ops.main.locator(".box", has_text="crier")).to_contain_text(re.compile(r"1\scall.*echo"))
    expect(ops.main.locator(".wires .flowing")).to_have_count(2)
    ops.go(f"tasks/{task}")
    ops.page.get_by_role("link", name="↳ town.crier").click()
    ops.sees("ops via front", "Called by")
    send("bob", "hello")
    ops.go("slices")
    expect(ops.main.locator(".card", has_text="emergency")).to_contain_text(re.compile(r"median \d"))


def test_the_inbox_answers_a_question_and_keeps_what_is_being_typed(visit, send, api):
    task = send("bob", "ask")
    bob = visit("bob", "inbox")
    answer = bob.main.get_by_role("listitem").filter(has_text=task[-8:]).get_by_label("Your answer")
    answer.fill("Oslo")
    other = send("bob", "auth")
    bob.wake()
    bob.sees(other[-8:])
    expect(answer).to_be_focused()
    answer.press("Enter")
    expect(answer).to_have_count(0)
    bob.go(f"tasks/{task}")
    bob.sees_state("completed")
    assert api("bob", "GET", f"/api/tasks/{task}")["task"]["artifacts"][0]["parts"][0]["text"] == "Oslo"


def test_an_admin_cancels_a_task_and_replays_a_dead_letter(visit, send, api):
    dead, working = send("bob", "hello", agent="away"), send("bob", "work 600", wait=False)
    ops = visit("ops", f"tasks/{working}")
    ops.press("Cancel task")
    ops.confirm("Cancel task")
    ops.sees_state("canceled")
    wait_until(lambda: api("ops", "GET", "/api/tasks?dead=1")["tasks"], "the message to expire")
    ops.go("tasks?state=dead")
    ops.page.get_by_role("link", name=dead[-8:]).click()
    ops.press("Replay")
    expect(ops.page).not_to_have_url(re.compile(dead))
    again = api("ops", "GET", f"/api/tasks/{ops.page.url.rpartition('/')[2]}")
    assert (again["agent"], again["owner"]) == ("away", "key/bob")


def test_tasks_come_a_page_at_a_time(visit, send):
    tasks = [send("ops", "hello") for _ in range(26)]
    ops = visit("ops", "tasks?agent=echo&state=completed")
    shown = ops.main.locator("td:first-child")
    expect(shown).to_have_text([it[-8:] for it in tasks[:0:-1]])
    ops.press("Next")
    expect(shown.first).to_have_text(tasks[0][-8:])
    ops.press("Previous")
    expect(shown.first).to_have_text(tasks[-1][-8:])


def test_markup_stays_text_on_every_page_even_on_a_phone(visit, send, api):
    script = "<svg xmlns='http://www.w3.org/2000/svg' class='made'><script>console.error(6)</script></svg>"
    raw = base64.b64encode(script.encode()).decode()
    task = send(
        "alice",
        markup("text"),
        {"data": {markup("key"): markup("data")}},
        {"raw": raw, "mediaType": "image/svg+xml", "filename": markup("file")},
        {"raw": raw, "mediaType": "text/html", "filename": "page.html"},
        {"url": "javascript:console.error(7)"},
        {"url": "https://elsewhere.example/picture.png", "mediaType": "image/png"},
        agent="marked",
    )
    facts = {"location": {"region": markup("fact")[:40]}}
    api("alice", "PUT", "/api/agents/outsider", json={"description": CARD, "facts": facts})
    ops = visit("ops", **PHONE)

    def check(route, *texts):
        ops.go(route)
        ops.sees(*texts)
        assert ops.page.locator(".made, main :is(img, script, iframe), [href^='javascript:']").count() == 0
        assert ops.page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"], route

    check("agents", markup("name"), markup("description"))
    check("agents?q=ability", markup("description"), "The best matches")
    check("agents/marked", *map(markup, ["name", "version", "skill", "ability", "tag"]), "organization")
    check("agents/outsider", markup("fact")[:40])
    expect(ops.main).not_to_contain_text("Try it")
    check("playground", "Choose an agent", markup("description"))
    expect(ops.main).not_to_contain_text("outsider")
    check("playground/marked", markup("example"), markup("skill"))
    ops.say(markup("echoed"))
    ops.sees_state("completed")
    check("playground/marked", markup("echoed"))
    check(f"tasks/{task}", markup("text"), markup("file"), "javascript:console.error(7)", "Output")
    assert downloaded(ops, ops.main.locator(".file", has_text="page.html").last) == script.encode()
    ops.go("inbox")
    ops.main.get_by_text("Review", exact=True).click()
    check("inbox", "<img class=made")
    check("audit?agent=outsider", "put_agent")
    check("slices", "emergency", "Latency")
    check("peers", "hotel")
    check("systems", "crier")
    ops.go("inbox")
    ops.main.get_by_text("Review", exact=True).click()
    ops.press("Accept")
    ops.sees("Nothing to review")
    assert api("ops", "GET", "/api/agents/outsider")["trust"] == "accepted"


def test_a_caller_sees_only_what_is_theirs(visit, send):
    own, others = send("bob", "ask"), send("alice", "ask")
    bob = visit("bob", "tasks")
    bob.foreseen = [f"404.*{others}"]
    pages = bob.page.get_by_role("navigation").get_by_role("link")
    expect(pages).to_have_text(["Agents", "Playground", "Tasks", re.compile("Inbox[1-9]"), "Slices"])
    for route, title in ("tasks", "Your calls"), ("inbox", "Questions"):
        bob.go(route)
        bob.sees(title, own[-8:])
        expect(bob.main).not_to_contain_text(re.compile(f"{others[-8:]}|Held agents"))
    bob.go(f"tasks/{others}")
    expect(bob.page.get_by_role("alert")).to_be_visible()
    bob.go("slices")
    expect(bob.main.get_by_role("heading", level=2)).to_have_text(["emergency"])
    bob.go("audit")
    bob.sees("For admins only")


def test_the_chosen_theme_is_kept(visit):
    alice = visit("alice", color_scheme="dark")
    body = alice.page.locator("body")
    alice.sees("Agents")
    dark = body.evaluate("it => getComputedStyle(it).backgroundColor")
    alice.press("Theme: system. Switch to light")
    alice.page.reload()
    expect(body).not_to_have_css("background-color", dark)


def test_the_script_takes_a_screenshot(browser, api, tmp_path):
    link = api("ops", "POST", "/api/session/links")["url"]
    screenshot.take(browser, link, "agents", tmp_path / "console.png", seconds=0)
    assert (tmp_path / "console.png").read_bytes().startswith(b"\x89PNG")


def test_a_lost_connection_shows_and_a_call_outlives_it(visit, servers):
    sova, agent = servers
    alice = visit("alice", "playground/echo")
    alice.foreseen = ["net::ERR_"]
    banner = alice.page.get_by_text("Connection lost")
    alice.say("chunks 2 600")
    answer = alice.main.locator(".artifact .text")
    expect(answer).to_have_text("0")
    [message] = wait_until(agent.working, "the agent to work")
    sova.kill()
    expect(banner).to_be_visible()
    sova.start()
    expect(banner).to_be_hidden()
    agent.release(message)
    alice.sees_state("completed")
    expect(answer).to_have_text("0 1")
    assert agent.runs()[message] == 1
