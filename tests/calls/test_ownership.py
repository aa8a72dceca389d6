"""A task is its owner's alone, and neither side learns the other's secrets."""

import pytest

from tests.calls.harness import KEYS, Refused, failure, message, output, state

OPERATIONS = {
    "GetTask": lambda task_id, url: {"id": task_id},
    "CancelTask": lambda task_id, url: {"id": task_id},
    "SubscribeToTask": lambda task_id, url: {"id": task_id},
    "SendMessage": lambda task_id, url: {"message": message(taskId=task_id)},
    "SendStreamingMessage": lambda task_id, url: {"message": message(taskId=task_id)},
    "CreateTaskPushNotificationConfig": lambda task_id, url: {"taskId": task_id, "url": url},
    "GetTaskPushNotificationConfig": lambda task_id, url: {"taskId": task_id, "id": "hook"},
    "ListTaskPushNotificationConfigs": lambda task_id, url: {"taskId": task_id},
    "DeleteTaskPushNotificationConfig": lambda task_id, url: {"taskId": task_id, "id": "hook"},
    "tasks/get": lambda task_id, url: {"id": task_id},
    "tasks/cancel": lambda task_id, url: {"id": task_id},
    "tasks/resubscribe": lambda task_id, url: {"id": task_id},
}


@pytest.mark.parametrize("stranger", ["another key", "another user", "no user", "another agent"])
async def test_anothers_task_looks_absent_to_every_operation(sova, agent, alice, bob, webhook, stranger):
    await sova.serve(agent, config={"agents": {"twin": agent.url}})
    owner = alice.but({"Sova-On-Behalf-Of": "ann"})
    other = {
        "another key": bob.but({"Sova-On-Behalf-Of": "ann"}),
        "another user": alice.but({"Sova-On-Behalf-Of": "art"}),
        "no user": alice,
        "another agent": owner.but(agent="twin"),
    }[stranger]
    task, turn = await owner.paused(agent, webhook={"id": "hook", "url": webhook.url})

    for method, params in OPERATIONS.items():
        answers = set()
        for task_id in task["id"], "no-such-task":
            with pytest.raises(Refused, match="TASK_NOT_FOUND") as refusal:
                await other.call(method, **params(task_id, webhook.url))
            answers.add((str(refusal.value).replace(task_id, "ID"), refusal.value.status, refusal.value.task_id))
        assert len(answers) == 1, method

    assert await other.tasks() == await other.tasks(contextId=task["contextId"]) == []
    assert agent.requests == [turn]
    assert await owner.get(task) == task
    assert len((await owner.call("ListTaskPushNotificationConfigs", taskId=task["id"]))["configs"]) == 1


async def test_the_agents_id_for_a_task_opens_nothing(served, agent, alice, bob, seen):
    _, turn = await alice.paused(agent)
    for caller in alice, bob:
        with pytest.raises(Refused, match="TASK_NOT_FOUND"):
            await caller.send(taskId=turn.job.id)
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await bob.send(referenceTaskIds=[turn.job.id])
    assert agent.turns == [turn]
    seen.clear()  # The errors quote the id that the caller gave.


async def test_references_are_translated_both_ways_for_their_owner_only(served, agent, alice, bob):
    first, earlier = await alice.completed(agent)
    sending = alice.send(referenceTaskIds=[first["id"]])
    turn = await agent.receive()
    assert turn.message["referenceTaskIds"] == [earlier.job.id]
    turn.accept().status("completed", "As before", referenceTaskIds=[earlier.job.id, turn.job.id])
    task = await sending
    assert task["status"]["message"]["referenceTaskIds"] == [first["id"], task["id"]]

    _, turn = await bob.completed(agent, referenceTaskIds=[first["id"]])
    assert earlier.job.id.encode() not in turn.body


async def test_two_owners_with_one_context_id_have_two_conversations(served, agent, alice, bob):
    contexts = []
    for caller in alice, bob, alice, bob:
        task, turn = await caller.completed(agent, contextId="shared")
        assert task["contextId"] == "shared"
        contexts.append(turn.message["contextId"])
    assert contexts[:2] == contexts[2:]
    assert contexts[0] != contexts[1]


async def test_a_context_that_the_agent_named_goes_on_for_its_owner_only(served, agent, alice, bob, seen):
    task, first = await alice.completed(agent)
    _, turn = await alice.completed(agent, contextId=task["contextId"])
    assert turn.message["contextId"] == first.job.context_id
    for guess in task["contextId"], first.job.context_id:
        _, turn = await bob.completed(agent, contextId=guess)
        assert turn.message["contextId"] != first.job.context_id
    seen.pop()  # Bob is shown the context id that he chose.


async def test_two_owners_with_one_alias_have_two_tasks(served, agent, alice, bob):
    agent.on["send"] = lambda turn: turn.complete(turn.text)
    for caller, text in (alice, "from alice"), (bob, "from bob"):
        await caller.call("tasks/send", id="task-1", message={"role": "user", "parts": [{"text": text}]})
    assert output(await alice.call("tasks/get", id="task-1")) == "from alice"
    assert output(await bob.call("tasks/get", id="task-1")) == "from bob"


async def test_an_alias_equal_to_anothers_task_id_starts_a_new_task(served, agent, alice, bob):
    task, _ = await alice.paused(agent)
    agent.on["send"] = lambda turn: turn.complete("new")
    theirs = await bob.call("tasks/send", id=task["id"], message={"role": "user", "parts": [{"text": "mine"}]})
    assert output(theirs) == "new"
    assert "taskId" not in agent.turns[1].message
    assert await alice.get(task) == task


async def test_an_agent_that_answers_with_anothers_task_fails_the_call(served, sova, agent, alice, bob):
    task, first = await alice.working(agent)
    first.chunk("private")
    sending = bob.send()
    (await agent.receive()).accept(first.job.id)
    theirs = await sending
    assert failure(theirs) == "INVALID_AGENT_RESPONSE"
    assert "private" not in str(theirs)

    await sova.holds(seats=1)
    first.complete()
    assert output(await alice.sees(task, "completed")) == "private"
    assert "cancel" not in [request.kind for request in agent.requests]


async def test_an_agent_that_changes_task_midway_fails_the_call(served, agent, alice):
    task, turn = await alice.working(agent)
    turn.say({"artifactUpdate": {"taskId": "other", "artifact": {"artifactId": "a", "parts": [{"text": "private"}]}}})
    task = await alice.sees(task, "failed")
    assert (failure(task), output(task)) == ("INVALID_AGENT_RESPONSE", "")


async def test_only_the_agents_own_credential_goes_upstream(sova, agent, alice):
    await sova.serve(agent, auth={"bearer": "upstream-secret"})
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    private = {"Cookie": "a=b", "X-Api-Key": "mine", "Sova-On-Behalf-Of": "ann"}
    caller = alice.but({**private, "traceparent": trace})
    task, turn = await caller.working(agent)
    assert state(await caller.cancel(task)) == "canceled"
    assert turn.headers["traceparent"] == trace
    for request in agent.requests:
        assert request.headers["Authorization"] == "Bearer upstream-secret"
        assert request.headers["A2A-Version"] == "1.0"
        assert not any(name in request.headers for name in private)
        assert KEYS["alice"] not in f"{request.headers}{request.body}"


async def test_an_agents_error_shows_neither_its_address_nor_its_ids_nor_its_secret(sova, agent, alice):
    await sova.serve(agent, auth={"bearer": "upstream-secret"})
    task, first = await alice.paused(agent)
    sending = alice.send(task=task)
    (await agent.receive()).refuse(-32602, f"{first.job.id} in {first.job.context_id} at {agent.url}: upstream-secret")
    with pytest.raises(Refused) as refusal:
        await sending
    assert str(refusal.value) == f"INVALID_PARAMS: {task['id']} in {task['contextId']} at http://the-agent: ***"


@pytest.mark.parametrize("field", ["task_id", "context_id", "reference_task_ids"])
async def test_ids_in_protobufs_other_spelling_do_not_reach_the_agent(served, agent, alice, bob, seen, field):
    """ProtoJSON parsers read `task_id` as `taskId`, so it cannot pass as an unknown field."""
    _, first = await alice.paused(agent)
    agent.on["send"] = lambda turn: turn.complete()
    value = {"task_id": first.job.id, "context_id": first.job.context_id, "reference_task_ids": [first.job.id]}[field]
    async with bob.post("SendMessage", {"message": message(**{field: value})}) as response:
        assert response.status == 200
    assert not [turn for turn in agent.turns[1:] if b"agents-own" in turn.body]


@pytest.mark.parametrize(
    ("version", "params"),
    [
        ("1.0", lambda hook: {"configuration": {"task_push_notification_config": hook}}),
        ("0.3", lambda hook: {"configuration": {"pushNotificationConfig": hook}}),
        ("0.3", lambda hook: {"configuration": {"push_notification_config": hook}}),
        ("0.1", lambda hook: {"pushNotification": hook}),
    ],
)
async def test_a_webhook_in_the_agents_own_spelling_does_not_reach_it(sova, agent, alice, webhook, version, params):
    """The agent would call it directly: around the egress policy, and with its own ids."""
    agent.card["supportedInterfaces"] = [agent.interface(agent.url, version=version)]
    agent.on["send"] = lambda turn: turn.refuse(-32602)
    await sova.serve(agent)
    with pytest.raises(Refused):
        await alice.call("SendMessage", message=message(), **params({"url": webhook.url}))
    for turn in agent.turns:
        assert not [name for name in (*turn.params, *turn.params.get("configuration", ())) if "push" in name.lower()]
