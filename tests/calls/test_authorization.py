"""Allow lists and rules through a node: what is called, what is shown, and what the audit log says."""

import pytest

from tests.calls.harness import KEYS, Refused, state


@pytest.fixture
def api(sova, session):
    async def request(who, method, path, **options):
        headers = who.headers if who else {"Authorization": f"Bearer {sova.home.admin_key.read_text().strip()}"}
        async with session.request(method, f"{sova.url}/api/{path}", headers=headers, **options) as response:
            return await response.json() if response.status in (200, 201) else response.status

    return request


def governed(allow=None, **rules):
    callers = {
        "alice": {"key": KEYS["alice"], **({} if allow is None else {"allow": allow})},
        "bob": {"key": KEYS["bob"]},
    }
    return {"callers": callers, "rules": rules, "search": {"model": "none"}}


async def test_an_agent_outside_the_list_looks_absent_until_a_reload_opens_it(sova, agent, alice, bob, api):
    await sova.serve(agent, config=governed(["other"]))
    with pytest.raises(Refused, match="NOT_FOUND"):
        await alice.send()
    assert await api(alice, "GET", "agents/agent") == 404
    await bob.completed(agent)
    [allowed, denied] = (await api(None, "GET", "audit?agent=agent"))["entries"]
    assert (allowed["event"], allowed["caller"], allowed["action"]) == ("allowed", "key/bob", "call")
    assert (denied["event"], denied["caller"], denied["reason"]) == ("denied", "key/alice", "nothing allows it")

    await sova.serve(agent, config=governed(["ag*"]))
    assert state((await alice.completed(agent))[0]) == "completed"
    assert (await api(None, "GET", "audit?event=change"))["entries"][0]["detail"]["changed"] == ["callers"]


async def test_naming_a_skill_opens_no_agent_that_is_not_bound_by_it(sova, agent, alice):
    await sova.serve(agent, config=governed(["agent/route"]))
    with pytest.raises(Refused, match="FORBIDDEN"):
        await alice.send("do anything", metadata={"skill": "route"})
    assert agent.turns == []


async def test_each_action_is_decided_by_every_way_in(sova, agent, alice, api):
    await sova.serve(agent, config=governed(hands_off={"deny": "action in ['cancel', 'list']"}))
    task, _ = await alice.working(agent)
    for refused in (alice.cancel(task), alice.tasks()):
        with pytest.raises(Refused, match="FORBIDDEN"):
            await refused
    assert await api(alice, "POST", f"tasks/{task['id']}/cancel") == 403
    assert (await api(alice, "GET", "tasks"))["tasks"] == []
    assert (await api(alice, "GET", f"tasks/{task['id']}"))["state"] == "working"


@pytest.mark.parametrize(
    "config",
    [
        governed(["open-*", "zebra"]),
        governed(most={"deny": "!('open' in agent.tags) && caller.name == 'alice'"}),
        governed(["zebra"], some={"allow": "'open' in agent.tags"}),
        governed(["zebra"], some={"allow": True, "agents": ["open-*"]}),
    ],
)
async def test_search_pages_and_the_feed_show_all_that_may_be_called_and_no_more(sova, agent, alice, bob, api, config):
    await sova.serve(agent, config=config)
    opened = ["open-1", "open-2", "zebra"]
    for name in [*(f"closed-{number}" for number in range(30)), *opened]:
        tag, words = ("open", "maps and many other things besides") if name in opened else ("closed", "maps")
        card = {"name": name, "description": words, "url": "https://a.test", "skills": [{"id": "s", "tags": [tag]}]}
        await api(None, "PUT", f"agents/{name}", json={"description": card})

    async def names(who, path, field):
        return sorted({it["name"] for it in (await api(who, "GET", path))[field]})

    assert not set(await names(bob, "search?q=maps&limit=13", "results")) & set(opened)
    assert await names(alice, "search?q=maps&limit=3", "results") == opened
    assert await names(alice, "agents?limit=2", "agents") == opened[:2]
    assert await names(alice, "agents?limit=2&cursor=open-2", "agents") == opened[2:]
    assert await names(alice, "changes", "changes") == opened


async def test_removing_an_agent_does_not_put_it_in_the_feed_of_those_it_was_kept_from(sova, agent, alice, api):
    await sova.serve(agent, config=governed(quiet={"deny": "'secret' in agent.tags"}))
    card = {"name": "Hush", "url": "https://a.test", "skills": [{"id": "s", "tags": ["secret"]}]}
    await api(None, "PUT", "agents/hush", json={"description": card})
    await api(None, "DELETE", "agents/hush")
    assert {it["name"] for it in (await api(alice, "GET", "changes"))["changes"]} == {"agent"}


async def test_an_explanation_names_the_rule_and_what_came_before(sova, agent, alice, api):
    rules = {"night": {"deny": "purpose == 'fun'"}, "care": {"allow": "purpose == 'care'"}}
    await sova.serve(agent, config=governed([], **rules))
    question = {"caller": "alice", "agent": "agent", "purpose": "care"}
    answer = await api(None, "POST", "policy/explanation", json=question)
    assert (answer["allowed"], answer["reason"]) == (True, "the rule 'care' allows it")
    assert answer["checks"] == ["the rule 'night' does not hold", "its `allow` list does not cover it"]
    assert await api(alice, "POST", "policy/explanation", json=question) == 403


async def test_an_explanation_is_what_a_call_would_meet(sova, agent, api):
    config = governed(["agent/route"], idle={"deny": "purpose == 'fun'"})
    await sova.serve(agent, config=config | {"callers": config["callers"] | {"intern": {"allow": ["agent"]}}})

    async def explained(caller, **more):
        answer = await api(None, "POST", "policy/explanation", json={"caller": caller, "agent": "agent", **more})
        return answer if isinstance(answer, int) else answer["allowed"]

    assert await explained("alice", skill="route") is False  # It reads prose.
    assert await explained("intern") is True  # It has no key yet.
    assert await explained("admin", purpose="fun") is False  # A grant is no admin.
    assert await explained("carol", issuer="mistyped") == 400


async def test_removing_an_entry_does_not_free_its_keys_from_its_list(sova, agent, alice, api):
    async def serve(**intern):
        await sova.serve(agent, config={"callers": {"intern": intern} if intern else {}})

    await serve(allow=["other"])
    intern = alice.but(
        {"Authorization": "Bearer " + (await api(None, "POST", "keys", json={"caller": "intern"}))["key"]}
    )
    await serve()
    assert await api(intern, "GET", "agents/agent") == 401
    await sova.restart()
    assert await api(intern, "GET", "agents/agent") == 401
    await serve(allow=["*"])
    assert (await api(intern, "GET", "agents/agent"))["name"] == "agent"


async def test_the_log_says_which_key_was_revoked_and_never_holds_one(sova, agent, alice, api):
    await sova.serve(agent)
    issued = await api(None, "POST", "keys", json={"caller": "dan"})
    assert await api(None, "DELETE", f"keys/{issued['key']}") == 404
    await api(None, "DELETE", "keys/dan")
    await api(alice, "POST", "grants", json={"allow": ["agent" + " " * 9999]})
    entries = (await api(None, "GET", "audit"))["entries"]
    assert [it["detail"]["id"] for it in entries if it["event"] == "key.revoked"] == [issued["id"]]
    assert (issued["key"] in str(entries), entries[0]["detail"]["allow"]) == (False, ["agent"])


async def test_changes_are_audited_with_who_made_them_and_page_without_gaps(sova, agent, alice, api):
    await sova.serve(agent, config=governed())
    await api(None, "PUT", "agents/new", json={"url": agent.url, "auth": {"bearer": "an-upstream-secret"}})
    assert await api(None, "DELETE", "agents/absent") == 404
    assert await api(alice, "DELETE", "agents/new") == 403
    entries, cursor = [], ""
    while not entries or cursor:
        page = await api(None, "GET", f"audit?limit=1&cursor={cursor}")
        entries, cursor = entries + page["entries"], page["cursor"]
    assert [(it["event"], it.get("caller"), it.get("action"), it.get("agent")) for it in reversed(entries)] == [
        ("started", None, None, None),
        ("change", "sova/admin", "put_agent", "new"),
        ("change", "sova/admin", "remove_agent", "absent"),
        ("change.failed", "sova/admin", "remove_agent", "absent"),
        ("denied", "key/alice", "remove_agent", "new"),
    ]
    assert "an-upstream-secret" not in str(entries)
