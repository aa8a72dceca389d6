"""The official clients take tasks through their whole life, on every route in `routes`.

Pick routes by name: `-k direct`, `-k v03-grpc_sova` (that client) or `-k sova_v10-rest` (that agent).
"""

import asyncio
import hashlib
import json
from uuid import uuid4

import pytest
from a2a import types
from a2a.helpers import get_artifact_text, get_message_text, new_data_part
from a2a.types import Message, Part, Task, TaskArtifactUpdateEvent, TaskState
from google.protobuf.json_format import MessageToDict

from tests.interop.connections import TIMEOUT
from tests.interop.routes import ROUTES
from tests.peers.behaviour import CHALLENGE, EXTENSION, FAILURE, QUESTION, REFUSAL
from tests.peers.processes import wait_until

EVERY_BYTE = bytes(range(256))
UNTIL_RELEASED = "work 600"


def only(condition):
    return pytest.mark.parametrize("route", [route for route in ROUTES if condition(route)], ids=str)


only_1_0_clients = only(lambda route: route.client.version == "1.0")


def say(text, *parts, **fields):
    return Message(message_id=str(uuid4()), role="ROLE_USER", parts=[Part(text=text), *parts], **fields)


def state(event):
    return TaskState.Name(event.status.state).removeprefix("TASK_STATE_").lower()


def output(*events):
    """The text of the one artifact that these tasks and updates add up to."""
    texts = {}
    for event in events:
        if isinstance(event, Task):
            texts = {artifact.artifact_id: get_artifact_text(artifact, "") for artifact in event.artifacts}
        elif isinstance(event, TaskArtifactUpdateEvent):
            before = texts[event.artifact.artifact_id] if event.append else ""
            texts[event.artifact.artifact_id] = before + get_artifact_text(event.artifact, "")
    [text] = texts.values()
    return text


def plain(parts):
    """Parts as JSON, where empty metadata is the same as none."""
    return [{key: value for key, value in MessageToDict(part).items() if value != {}} for part in parts]


async def collect(events):
    async with asyncio.timeout(TIMEOUT):
        return [event async for event in events]


async def reaches(client, task_id, wanted):
    async with asyncio.timeout(TIMEOUT):
        while state(task := await client.get(task_id)) != wanted:
            assert state(task) in ("submitted", "working")
            await asyncio.sleep(0.02)
    return task


async def test_the_card_describes_the_agent(client):
    card = client.card
    assert (card.name, card.version) == ("Stock Agent", "1.2.3")
    assert [skill.id for skill in card.skills] == ["echo"]
    assert [extension.uri for extension in card.capabilities.extensions] == [EXTENSION]
    assert card.capabilities.streaming
    assert card.capabilities.push_notifications


async def test_the_extended_card_says_more(client):
    card = await client.extended_card()
    assert [skill.id for skill in card.skills] == ["echo", "secret"]


@only(lambda route: not route.direct)
async def test_no_card_gives_the_agents_address_away(client, agent):
    for card in (client.card, await client.extended_card()):
        assert card.supported_interfaces
        assert agent.url not in str(card)
        assert agent.grpc_address not in str(card)


async def test_a_send_runs_once_and_its_task_can_be_read_back(client, agent):
    message = say("héllo, 世界 🦉")
    sent = await client.send(message)
    read = await client.get(sent.id)

    for task in (sent, read):
        assert (state(task), output(task)) == ("completed", "héllo, 世界 🦉")
    assert (read.id, read.context_id) == (sent.id, sent.context_id)
    assert [entry.message_id for entry in read.history] == [message.message_id]
    assert agent.runs()[message.message_id] == 1


async def test_every_kind_of_part_comes_back_exactly(client, webhook):
    message = say(
        "echo",
        Part(raw=EVERY_BYTE, filename="bytes.bin", media_type="application/octet-stream"),
        Part(url=f"{webhook.url}/scan.png?size=2", filename="scan.png", media_type="image/png"),
        new_data_part({"count": 42, "ratio": 0.1, "nested": {"list": [True, None, "ü"], "empty": ""}}),
        Part(text="annotated", metadata={"language": "en"}),
    )
    sent = await client.send(message)

    for task in (sent, await client.get(sent.id)):
        [artifact] = task.artifacts
        assert artifact.name == "echo"
        assert plain(artifact.parts) == plain(message.parts)


async def test_the_agent_sees_the_file_extension_and_metadata_that_were_sent(client):
    # An echo cannot show this: a wrong encoding on the way in may be undone on the way out.
    message = say("report", Part(raw=EVERY_BYTE))
    task = await client.send(message, extension=EXTENSION, metadata={EXTENSION: {"level": "high"}})

    assert json.loads(output(task)) == {
        "conversation": [message.message_id],
        "extensions": [EXTENSION],
        "metadata": {EXTENSION: {"level": "high"}},
        "sha256": [hashlib.sha256(EVERY_BYTE).hexdigest()],
    }


async def test_a_context_continues_across_tasks(client):
    first = say("hello")
    opening = await client.send(first)
    second = say("report", context_id=opening.context_id)
    sequel = await client.send(second)

    assert sequel.id != opening.id
    assert sequel.context_id == opening.context_id
    assert json.loads(output(sequel))["conversation"] == [first.message_id, second.message_id]


async def test_a_bare_message_stays_one(client):
    sent = await client.send(say("reply to this"))

    assert isinstance(sent, Message)
    assert (sent.role, get_message_text(sent)) == (types.Role.ROLE_AGENT, "reply to this")


async def test_a_bare_message_is_a_whole_stream(client):
    [event] = await collect(client.stream(say("reply to this")))

    assert isinstance(event, Message)
    assert get_message_text(event) == "reply to this"


@pytest.mark.parametrize(
    ("text", "ending", "reason"),
    [("fail", "failed", FAILURE), ("reject", "rejected", REFUSAL)],
    ids=["fail", "reject"],
)
async def test_a_bad_ending_keeps_its_reason(client, text, ending, reason):
    task = await client.send(say(text))

    assert (state(task), get_message_text(task.status.message)) == (ending, reason)


async def test_a_stream_is_a_task_and_then_its_updates(client, route):
    task, *updates = events = await collect(client.stream(say("chunks 3")))

    assert isinstance(task, Task)
    assert all((update.task_id, update.context_id) == (task.id, task.context_id) for update in updates)
    assert (state(events[-1]), output(*events)) == ("completed", "0 1 2 ")
    assert output(await client.get(task.id)) == "0 1 2 "
    if route.agent.streaming:
        chunks = [update for update in updates if isinstance(update, TaskArtifactUpdateEvent)]
        flags = [(chunk.append, chunk.last_chunk) for chunk in chunks]
        assert flags == [(False, False), (True, False), (True, True)]


async def test_a_stream_shows_the_task_while_it_works(client, agent):
    message = say(UNTIL_RELEASED)
    stream = client.stream(message)
    task = await anext(stream)
    assert state(task) in ("submitted", "working")

    agent.release(message.message_id)
    updates = await collect(stream)
    assert (state(updates[-1]), output(task, *updates)) == ("completed", UNTIL_RELEASED)


@pytest.mark.parametrize(
    ("text", "pause", "prompt"),
    [("ask", "input_required", QUESTION), ("auth", "auth_required", CHALLENGE)],
    ids=["input", "auth"],
)
async def test_a_paused_task_continues_with_a_follow_up(client, agent, text, pause, prompt):
    message = say(text)
    paused = await client.send(message)
    assert (state(paused), get_message_text(paused.status.message)) == (pause, prompt)
    # This round trip also lets the 0.3 SDK tidy up after auth-required; a follow-up before that crashes it.
    assert agent.runs()[message.message_id] == 1

    done = await client.send(say("Oslo", task_id=paused.id, context_id=paused.context_id))
    assert (done.id, state(done), output(done)) == (paused.id, "completed", "Oslo")

    history = (await client.get(done.id)).history
    assert [get_message_text(entry) for entry in history] == [text, prompt, "Oslo"]
    latest = (await client.get(done.id, history_length=1)).history
    assert [get_message_text(entry) for entry in latest] == ["Oslo"]


async def test_a_stream_ends_at_a_pause_and_another_continues_the_task(client):
    events = await collect(client.stream(say("ask")))
    task = events[0]
    assert state(events[-1]) == "input_required"

    events = await collect(client.stream(say("Oslo", task_id=task.id, context_id=task.context_id)))
    assert (state(events[-1]), output(*events)) == ("completed", "Oslo")
    assert state(await client.get(task.id)) == "completed"


async def test_a_send_can_return_before_the_work_is_done(client, agent):
    message = say(UNTIL_RELEASED)
    task = await client.send(message, return_immediately=True)
    assert state(task) in ("submitted", "working")

    agent.release(message.message_id)
    assert output(await reaches(client, task.id, "completed")) == UNTIL_RELEASED


async def test_a_subscriber_joins_midway_and_misses_nothing(client, agent, route):
    message = say("chunks 10000 0.01")
    task = await client.send(message, return_immediately=True)
    agent.wait_working(message.message_id)
    subscription = client.subscribe(task.id)
    first = await anext(subscription)
    agent.release(message.message_id)
    updates = await collect(subscription)
    stored = await reaches(client, task.id, "completed")

    if route.direct and route.agent.version == "0.3":
        # That SDK promises less: it opens with no snapshot, and drops what is unread when the task ends.
        assert first.task_id == task.id
        return
    assert isinstance(first, Task)
    assert (state(updates[-1]), output(first, *updates)) == ("completed", output(stored))
    numbers = [int(word) for word in output(stored).split()]
    assert numbers == list(range(numbers[-1] + 1))


async def test_cancel_stops_the_agent(client, agent):
    message = say(UNTIL_RELEASED)
    task = await client.send(message, return_immediately=True)
    agent.wait_working(message.message_id)

    canceled = await client.cancel(task.id)
    assert (canceled.id, state(canceled)) == (task.id, "canceled")
    wait_until(lambda: message.message_id not in agent.working(), "the agent to stop")
    assert state(await client.get(task.id)) == "canceled"


async def test_a_paused_task_can_be_canceled(client):
    task = await client.send(say("ask"))

    assert state(await client.cancel(task.id)) == "canceled"


async def test_a_finished_task_cannot_be_canceled(client):
    task = await client.send(say("hello"))

    with pytest.raises(types.TaskNotCancelableError):
        await client.cancel(task.id)


async def test_an_unknown_task_is_not_found(client):
    with pytest.raises(types.TaskNotFoundError):
        await client.get("missing")
    with pytest.raises(types.TaskNotFoundError):
        await client.cancel("missing")
    with pytest.raises(types.TaskNotFoundError):
        await client.send(say("hello", task_id="missing"))


@only_1_0_clients
async def test_tasks_are_listed_newest_first_in_pages(client):
    context_id = str(uuid4())
    done, failed, paused = [await client.send(say(text, context_id=context_id)) for text in ("hi", "fail", "ask")]

    async def listing(**query):
        return await client.sdk.list_tasks(types.ListTasksRequest(context_id=context_id, **query))

    first = await listing(page_size=2)
    second = await listing(page_size=2, page_token=first.next_page_token)
    assert [task.id for task in first.tasks] == [paused.id, failed.id]
    assert [task.id for task in second.tasks] == [done.id]
    assert (first.total_size, second.next_page_token) == (3, "")
    assert not second.tasks[0].artifacts

    [completed] = (await listing(status="TASK_STATE_COMPLETED", include_artifacts=True)).tasks
    assert (completed.id, output(completed)) == (done.id, "hi")


def push_config(webhook, **fields):
    name = str(uuid4())
    return types.TaskPushNotificationConfig(id=name, url=f"{webhook.url}/{name}", token="a-token", **fields)


def deliveries(webhook, config):
    return [delivery for delivery in webhook.deliveries if delivery.path == f"/{config.id}"]


def expect_completion(client, webhook, config, task_id):
    def completion():
        for delivery in deliveries(webhook, config):
            event = client.read_push(delivery.body)
            assert (event.id if isinstance(event, Task) else event.task_id) == task_id
            if not isinstance(event, TaskArtifactUpdateEvent) and state(event) == "completed":
                return delivery
        return None

    delivery = wait_until(completion, "the webhook to hear that the task completed", TIMEOUT)
    assert delivery.headers["X-A2A-Notification-Token"] == config.token


async def test_a_webhook_sent_with_the_message_hears_the_ending(client, webhook):
    config = push_config(webhook)
    task = await client.send(say("hello"), task_push_notification_config=config, return_immediately=True)

    expect_completion(client, webhook, config, task.id)


async def test_a_webhook_added_to_a_working_task_hears_the_ending(client, agent, webhook):
    message = say(UNTIL_RELEASED)
    task = await client.send(message, return_immediately=True)
    config = push_config(webhook, task_id=task.id)

    for stored in (await client.set_push(config), await client.get_push(task.id, config.id)):
        assert (stored.task_id, stored.id, stored.url) == (task.id, config.id, config.url)
    agent.release(message.message_id)
    expect_completion(client, webhook, config, task.id)


@only_1_0_clients
async def test_a_deleted_webhook_is_forgotten(client, webhook):
    task = await client.send(say("ask"))
    kept, deleted = push_config(webhook, task_id=task.id), push_config(webhook, task_id=task.id)
    await client.set_push(kept)
    await client.set_push(deleted)

    async def listed():
        request = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
        return {config.id for config in (await client.sdk.list_task_push_notification_configs(request)).configs}

    assert await listed() == {kept.id, deleted.id}
    request = types.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id=deleted.id)
    await client.sdk.delete_task_push_notification_config(request)
    assert await listed() == {kept.id}

    await client.send(say("Oslo", task_id=task.id, context_id=task.context_id))
    expect_completion(client, webhook, kept, task.id)
    assert not any("COMPLETED" in str(delivery.body) for delivery in deliveries(webhook, deleted))
