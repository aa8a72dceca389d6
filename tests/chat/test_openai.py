"""The official `openai` client before Sova, and a model server behind it."""

import asyncio
import base64
import json
import re
from uuid import uuid4

import openai
import pytest
from a2a import types
from markdown_it import MarkdownIt
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.calls.harness import KEYS, failure, output, said, state, until
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL
from tests.peers.chat import ModelServer
from tests.peers.processes import StockAgent, running
from tests.peers.scripted import echo

BYTES = bytes(range(256))
ENCODED = base64.b64encode(BYTES).decode()
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["blocking", "streamed"])


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    with running(StockAgent(folder), ModelServer(folder)) as started:
        yield started


@pytest.fixture
async def stock(peers, serve):
    await serve(peers[0])
    return peers[0]


@pytest.fixture
async def model(peers, serve):
    await serve(peers[1])
    return peers[1]


@pytest.fixture
async def client(sova):
    opened = []

    def connect(name="alice"):
        http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
        opened.append(openai.AsyncOpenAI(base_url=f"{sova.url}/v1", api_key=KEYS.get(name, name), http_client=http))
        return opened[-1]

    yield connect
    for it in opened:
        await it.close()


class Chat:
    """Keeps the messages and nothing else, as a stock front end does."""

    def __init__(self, client, *messages, stream=False, **options):
        self._client, self.messages, self._stream, self._options = client, list(messages), stream, options

    def say(self, content, **options):
        return asyncio.ensure_future(self._say(content, self._options | options))

    async def _say(self, content, options):
        self.messages.append({"role": "user", "content": content})
        create = self._client.chat.completions.with_raw_response.create
        response = await create(model="agent", messages=self.messages, stream=self._stream, **options)
        if self._stream:
            self.chunks = [ChatCompletionChunk.model_validate(it.to_dict()) async for it in response.parse()]
            assert self.chunks[-1].choices[0].finish_reason == "stop"
            text, self.ids = "".join(it.choices[0].delta.content or "" for it in self.chunks), self.chunks[-1].sova
        else:
            whole = ChatCompletion.model_validate_json(response.content)
            text, self.ids = whole.choices[0].message.content, whole.sova
        assert response.headers["sova-task-id"] == self.ids["task_id"]
        assert response.headers["sova-context-id"] == self.ids["context_id"]
        self.messages.append({"role": "assistant", "content": text})
        return re.sub(r"\n\n\[//\]: # \(sova:\S+\)\Z", "", text)

    def rewound(self, count):
        return Chat(self._client, *self.messages[:-count], stream=self._stream, **self._options)


async def exchanged(chat, agent, content, answer="done", **options):
    """What the agent was sent. It asks, if its answer is a question."""
    saying = chat.say(content, **options)
    turn = await agent.receive()
    turn.ask(answer) if answer.endswith("?") else turn.complete(answer)
    assert await saying == answer
    return turn


def texts(turn):
    return "".join(it.get("text", "") for it in turn.message["parts"])


@both_ways
async def test_a_stock_client_answers_a_stock_agents_questions(stock, client, alice, sova, stream):
    chat = Chat(client(), stream=stream)
    assert await chat.say("ask") == QUESTION
    asked = chat.ids
    assert asked["state"] == "input-required"
    assert MarkdownIt().render(chat.messages[-1]["content"]) == f"<p>{QUESTION}</p>\n"
    assert await chat.say("ask again") == QUESTION
    await sova.restart()
    chat = Chat(client(), *chat.messages, stream=stream)
    assert await chat.say("chunks 3") == "0 1 2 "
    assert chat.ids == {**asked, "state": "completed"}
    assert len(json.loads(await chat.say("report"))["conversation"]) == 4
    assert await chat.say("reply in a word") == "reply in a word"
    assert len(await alice.tasks(contextId=asked["context_id"])) == 3


@both_ways
async def test_an_unsuccessful_task_is_an_error_and_runs_once(stock, client, stream):
    for word, text, code in ("fail", FAILURE, "AGENT_ERROR"), ("reject", REFUSAL, "TASK_REJECTED"):
        before = len(stock.runs())
        with pytest.raises(openai.APIError, match=text) as raised:
            await Chat(client(), stream=stream).say(word)
        assert raised.value.code == code
        assert len(stock.runs()) == before + 1


async def test_chats_that_open_alike_stay_apart(served, agent, client):
    one, other = Chat(client()), Chat(client())
    first, second = [await exchanged(it, agent, "book a room", "Which city?") for it in (one, other)]
    assert (await exchanged(one, agent, "Oslo")).message["taskId"] == first.job.id
    assert (await exchanged(other, agent, "Oslo")).message["taskId"] == second.job.id != first.job.id


async def test_anothers_ids_and_handles_lead_nowhere(served, agent, client, alice):
    hers = Chat(client())
    asked = await exchanged(hers, agent, "book a room", "Which city?")
    for his in (
        Chat(client("bob"), *hers.messages),
        Chat(client("bob"), metadata={"context_id": hers.ids["context_id"]}),
    ):
        turn = await exchanged(his, agent, "Oslo")
        assert "taskId" not in turn.message
        assert turn.job.context_id != asked.job.context_id
        assert "sova:" not in texts(turn)
    with pytest.raises(openai.NotFoundError):
        await Chat(client("bob")).say("Oslo", extra_headers={"Sova-Task-Id": hers.ids["task_id"]})
    assert state(await alice.get({"id": hers.ids["task_id"]})) == "input-required"


@pytest.mark.parametrize("named", ["Sova-Context-Id", "X-OpenWebUI-Chat-Id", "X-Conversation-Id"])
async def test_a_named_conversation_needs_no_handle(served, agent, client, named):
    chat = Chat(client(), {"role": "system", "content": "Be brief."}, extra_headers={named: "chat-1"})
    asked = await exchanged(chat, agent, "book a room", "Which city?")
    assert chat.messages[-1]["content"] == "Which city?"
    answered, next_one = await exchanged(chat, agent, "Oslo"), await exchanged(chat, agent, "thanks")
    assert "Be brief." in texts(asked)
    assert (answered.message["taskId"], texts(answered)) == (asked.job.id, "Oslo")
    assert (next_one.message["contextId"], texts(next_one)) == (asked.job.context_id, "thanks")


@pytest.mark.parametrize("name", ["task_id", "context_id"])
async def test_either_returned_id_alone_answers_a_question(served, agent, client, name):
    first = Chat(client())
    asked = await exchanged(first, agent, "book a room", "Which city?")
    answered = await exchanged(Chat(client(), metadata={name: first.ids[name]}), agent, "Oslo")
    assert answered.message["taskId"] == asked.job.id


async def test_a_front_ends_request_for_a_title_answers_no_question(served, agent, client):
    headers = {"X-OpenWebUI-Chat-Id": "chat-1"}
    chat = Chat(client(), extra_headers=headers)
    asked = await exchanged(chat, agent, "book a room", "Which city?")
    aside = await exchanged(Chat(client(), extra_headers=headers), agent, "Give this chat a title")
    assert aside.job.context_id != asked.job.context_id
    assert (await exchanged(chat, agent, "Oslo")).job is asked.job


async def test_going_back_in_a_chat_never_answers_a_later_question(served, agent, client):
    chat = Chat(client())
    asked = await exchanged(chat, agent, "book a room", "Which city?")
    await exchanged(chat, agent, "Oslo", "Pay now?")
    regenerated = chat.rewound(2)
    assert await regenerated.say("Oslo") == "Pay now?"
    assert len(agent.turns) == 2
    edited = await exchanged(chat.rewound(2), agent, "Bergen")
    assert edited.job.context_id != asked.job.context_id
    assert texts(edited).startswith("Bergen\n\n")
    assert texts(edited).endswith("user: book a room\n\nassistant: Which city?")
    assert (await exchanged(regenerated, agent, "yes")).job is asked.job


async def test_a_regenerated_answer_starts_from_what_the_chat_shows(served, agent, client):
    chat = Chat(client())
    first, second = await exchanged(chat, agent, "one", "1"), await exchanged(chat, agent, "two", "2")
    again = await exchanged(chat.rewound(2), agent, "two")
    assert first.job.context_id == second.job.context_id != again.job.context_id
    assert (texts(second), texts(again).rpartition(":\n\n")[2]) == ("two", "user: one\n\nassistant: 1")


@pytest.mark.parametrize("edited", [False, True])
async def test_going_on_past_a_failure_keeps_to_the_branch_that_the_chat_shows(served, agent, client, edited):
    chat = Chat(client())
    first = await exchanged(chat, agent, "one", "1")
    if edited:
        await exchanged(chat, agent, "two", "2")
        chat = chat.rewound(2)
    saying = chat.say("three")
    (await agent.receive()).accept().status("failed", "no")
    with pytest.raises(openai.InternalServerError):
        await saying
    assert ((await exchanged(chat, agent, "four")).job.context_id == first.job.context_id) is not edited


async def test_the_answer_to_a_canceled_question_is_a_new_task_in_its_context(served, agent, client, alice):
    chat = Chat(client())
    asked = await exchanged(chat, agent, "book a room", "Which city?")
    await alice.cancel({"id": chat.ids["task_id"]})
    late = await exchanged(chat, agent, "Oslo")
    assert (late.message.get("taskId"), late.message["contextId"]) == (None, asked.job.context_id)


@pytest.mark.parametrize("headers", [{}, {"Sova-Context-Id": "mine"}, {"X-Conversation-Id": "mine"}], ids=str)
async def test_a_retry_with_its_key_runs_nothing_twice(served, agent, client, headers):
    chat = Chat(client(), {"role": "system", "content": "Be brief."})
    for content, answer in ("book a room", "Which city?"), ("Oslo", "booked"), ("thanks", "welcome"):
        keyed = {**headers, "Idempotency-Key": content}
        await exchanged(chat, agent, content, answer, extra_headers=keyed)
        retry = chat.rewound(2)
        assert (await retry.say(content, extra_headers=keyed), retry.ids) == (answer, chat.ids)
    assert len(agent.turns) == 3


@both_ways
async def test_every_part_arrives_exactly(served, agent, client, stream):
    data = {"n": 2**53 + 1, "rows": [{"a": 1}, {"a": 2}]}
    as_url = f"data:application/json;base64,{base64.b64encode(json.dumps(data).encode()).decode()}"
    content = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"type": "input_audio", "input_audio": {"data": ENCODED, "format": "mp3"}},
        {"type": "file", "file": {"file_data": ENCODED, "filename": "a].bin"}},
        {"type": "file", "file": {"file_data": as_url}},
    ]

    def answer(turn):
        for part in ("a", "b", *turn.message["parts"][2:]):
            turn.chunk(part)
        turn.status("completed", "Done.")

    agent.on["send"] = answer
    text = await Chat(client(), stream=stream).say(content)
    assert agent.turns[0].message["parts"] == [
        {"raw": ENCODED, "mediaType": "image/png"},
        {"raw": ENCODED, "mediaType": "audio/mpeg"},
        {"raw": ENCODED, "mediaType": "application/octet-stream", "filename": "a].bin"},
        {"data": data},
    ]
    link, exact = f"[a\\].bin](data:application/octet-stream;base64,{ENCODED})", json.dumps(data, separators=(",", ":"))
    assert text == f"ab\n\n{link}\n\n```json\n{exact}\n```\n\nDone."
    as_toon = await Chat(client(), stream=stream).say(content, extra_headers={"Sova-Data-Format": "toon"})
    assert f"```toon\nn: {2**53 + 1}\nrows[2]{{a}}:\n  1\n  2\n```" in as_toon


async def test_an_agents_own_address_is_a_base_url_for_any_model(served, agent, client, sova):
    agent.on["send"] = echo
    pinned = client().with_options(base_url=f"{sova.url}/agents/agent/openai")
    assert [it.id async for it in pinned.models.list()] == ["agent"]
    answer = await pinned.chat.completions.create(model="another", messages=[{"role": "user", "content": "hello"}])
    assert (answer.model, answer.choices[0].message.content[:5]) == ("agent", "hello")


async def test_a_json_answer_is_nothing_but_json(served, agent, client):
    agent.on["send"] = lambda turn: (turn.chunk({"data": {"n": 2**64}}), turn.complete())
    chat = Chat(client(), response_format={"type": "json_object"})
    await chat.say("count")
    assert json.loads(chat.messages[-1]["content"]) == {"n": 2**64}


async def test_a_stream_that_fails_after_its_first_words_raises(served, agent, client, alice):
    opening = asyncio.ensure_future(
        client().chat.completions.create(model="agent", messages=[{"role": "user", "content": "go"}], stream=True)
    )
    turn = (await agent.receive()).accept()
    turn.status("working", "Looking.")
    turn.chunk("half")
    stream = await opening
    deltas = [(await anext(stream)).choices[0].delta.to_dict() for _ in range(3)]
    assert deltas[1:] == [{"reasoning_content": "Looking.\n"}, {"content": "half"}]
    await alice.cancel({"id": stream.response.headers["sova-task-id"]})
    with pytest.raises(openai.APIError, match="canceled"):
        await anext(stream)


@both_ways
async def test_hanging_up_cancels_the_task_unless_the_caller_may_come_back(served, agent, client, alice, stream):
    for headers in ({"Idempotency-Key": "k"}, {}):
        saying = Chat(client(), stream=stream).say("go", extra_headers=headers)
        (await agent.receive()).accept()
        await until(lambda: alice.tasks(status="TASK_STATE_WORKING"))
        saying.cancel()
    await until(lambda: alice.tasks(status="TASK_STATE_CANCELED"))
    assert [it.job.state for it in agent.turns] == ["working", "canceled"]


async def test_a_client_that_times_out_does_not_run_the_work_again(served, agent, client):
    agent.on["send"] = lambda turn: turn.accept()
    with pytest.raises(openai.BadRequestError, match="not run again"):
        await Chat(client().with_options(timeout=1)).say("pay")
    assert len(agent.turns) == 1
    agent.on["send"] = echo
    assert await Chat(client()).say("pay") == "pay"
    assert await Chat(client("bob"), extra_headers={"X-Stainless-Retry-Count": "1"}).say("pay") == "pay"


async def test_only_what_never_left_sova_may_be_retried(served, agent, client):
    async def refusal():
        with pytest.raises(openai.APIStatusError) as raised:
            await Chat(client().with_options(max_retries=0)).say("go")
        response = raised.value.response
        return response.status_code, raised.value.code, response.headers["x-should-retry"]

    agent.on["send"] = lambda turn: turn.hang_up()
    assert await refusal() == (500, "OUTCOME_UNKNOWN", "false")
    agent.on["send"] = lambda turn: turn.http(429)
    assert await refusal() == (429, "OVERLOADED", "true")


async def test_bad_requests_get_openai_errors(served, agent, session, sova):
    agent.on["send"] = echo
    hello = [{"role": "user", "content": "hello"}]

    def saying(*content):
        return {"messages": [{"role": "user", "content": list(content)}]}

    for status, change in [
        (404, {"model": "nobody"}),
        (400, {"model": ""}),
        (400, {"messages": []}),
        (400, {"messages": ["hello"]}),
        (400, {"messages": [*hello, {"role": "assistant", "content": "hi"}]}),
        (400, {"stream": "yes"}),
        (400, {"n": 2}),
        (400, {"tools": TOOLS, "tool_choice": "required"}),
        (400, {"metadata": {"context_id": 7}}),
        (400, {"metadata": {"context_id": "a\nb"}}),
        (404, {"metadata": {"task_id": "none"}}),
        (400, saying()),
        (400, saying({"type": "hologram"})),
        (400, saying({"type": "file", "file": {"file_id": "file-1"}})),
        (400, saying({"type": "image_url", "image_url": {"url": "data:image/png;base64,@@"}})),
    ]:
        body, headers = {"model": "agent", "messages": hello, **change}, {"Authorization": f"Bearer {KEYS['alice']}"}
        async with session.post(f"{sova.url}/v1/chat/completions", json=body, headers=headers) as response:
            assert (response.status, (await response.json())["error"]["type"]) == (status, "invalid_request_error"), (
                change
            )
    assert agent.turns == []


async def test_models_are_the_agents_that_the_caller_may_call(sova, agent, client, monkeypatch):
    callers = {"alice": {"key": KEYS["alice"]}, "bob": {"key": KEYS["bob"], "peer": True}}
    shared = {"url": agent.url, "visibility": "federated"}
    await sova.serve(agent, config={"agents": {"shared": shared}, "callers": callers})
    assert [it.id async for it in client().models.list()] == ["agent", "shared"]
    assert [it.id async for it in client("bob").models.list()] == ["shared"]
    assert (await client("bob").models.retrieve("shared")).owned_by == "sova"
    for hidden in client("bob").models.retrieve("agent"), Chat(client("bob")).say("hello"):
        with pytest.raises(openai.NotFoundError):
            await hidden
    with pytest.raises(openai.AuthenticationError):
        await client("a-strangers-key").models.list()
    monkeypatch.setattr("sova.protocols.openai.inbound.http.MAX_MODELS", 1)
    page = await client().models.list()
    assert [it.id for it in (await client().models.list(extra_query={"after": page.last_id})).data] == ["shared"]


def a2a_message(text, **fields):
    return types.Message(message_id=str(uuid4()), role=types.Role.ROLE_USER, parts=[types.Part(text=text)], **fields)


async def test_an_a2a_client_holds_a_conversation_with_a_model(peers, serve, a2a, sova):
    options = {"system": "Be brief.", "parameters": {"temperature": 0.5, "seed": 1}}
    await serve(peers[1], url=f"{peers[1].url}/v1", protocol="openai", options=options)
    async with a2a() as caller:
        first = await caller.send(a2a_message("chunks 3"))
        failed = await caller.send(a2a_message("fail", context_id=first.context_id))
        assert failed.status.state == types.TaskState.TASK_STATE_FAILED
    await sova.restart()

    async def report(name):
        async with a2a(name) as caller:
            asking = a2a_message("report", context_id=first.context_id)
            task = await caller.send(asking, metadata={"openai": {"temperature": 0.25, "model": "another"}})
        return json.loads("".join(it.text for it in task.artifacts[0].parts))

    body = await report("alice")
    assert [it["content"] for it in body["messages"]] == ["Be brief.", "chunks 3", "0 1 2 ", "report"]
    assert (body["model"], body["temperature"], body["seed"]) == ("stock-model", 0.25, 1)
    assert [it["content"] for it in (await report("bob"))["messages"]] == ["Be brief.", "report"]


async def test_a_models_ending_becomes_the_tasks(model, alice):
    cut_short, refused = await alice.send("length of string"), await alice.send("reject")
    assert (state(cut_short), output(cut_short)) == ("failed", "length of string")
    assert cut_short["metadata"]["openai"]["usage"]["total_tokens"] == 7
    assert (state(refused), said(refused)) == ("rejected", REFUSAL)
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "tool"}]}
    task = (await alice.call("SendMessage", message=message, metadata={"openai": {"tools": TOOLS}}))["task"]
    [call] = task["artifacts"][0]["parts"][0]["data"]["tool_calls"]
    assert call["function"] == {"name": "weather", "arguments": '{"city":"Oslo"}'}
    assert task["metadata"]["openai"]["reasoning_content"] == "Let me look."


async def test_parts_reach_a_model_and_a_cancel_closes_its_connection(model, alice):
    parts = [{"data": {"n": 2**64}}, {"raw": ENCODED, "mediaType": "image/png"}, {"raw": ENCODED}]
    wanted = f'{{"n":{2**64}}}data:image/png;base64,{ENCODED}data:application/octet-stream;base64,{ENCODED}'
    assert output(await alice.send(parts=parts)) == wanted
    task = await alice.sees(await alice.send("work 60", wait=False), "working")
    assert state(await alice.cancel(task)) == "canceled"
    await until(lambda: "work 60" not in model.working())


@both_ways
async def test_a_model_behind_sova_answers_as_it_does_directly(model, client, stream):
    async def answer(via, name, messages):
        options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        got = await via.chat.completions.create(model=name, messages=messages, tools=TOOLS, top_p=0.5, **options)
        found = [it.to_dict() async for it in got] if stream else [got.to_dict()]
        return json.dumps(
            [{key: it.get(key) for key in ("object", "choices", "usage")} for it in found], sort_keys=True
        )

    call = {"id": "call-1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [{"role": "user", "content": "tool", "name": "al"}, {"role": "assistant", "tool_calls": [call]}]
    direct = client().with_options(base_url=f"{model.url}/v1")
    for messages in history[:1], [*history, {"role": "tool", "tool_call_id": "call-1", "content": "length"}]:
        assert await answer(client(), "agent", messages) == await answer(direct, "stock-model", messages)
    chat = Chat(client(), *history, stream=stream, tools=TOOLS, user="al")
    sent = json.loads(await chat.say([{"type": "text", "text": "report"}]))
    assert sent == {
        "model": "stock-model",
        "messages": chat.messages[:-1],
        "stream": stream,
        "tools": TOOLS,
        "user": "al",
    }
    with pytest.raises(openai.APIError, match=FAILURE):
        await chat.say("fail")


async def test_a_retry_may_ask_for_the_other_form(model, client):
    for first, again in (True, False), (False, True):
        text, keyed = f"chunks 2 0.00{first:d}", {"Idempotency-Key": str(first)}
        for stream in first, again:
            assert await Chat(client(), stream=stream).say(text, extra_headers=keyed) == "0 1 "
        assert model.runs()[text] == 1


async def test_a_broken_stream_from_a_model_is_a_failure(canned, serve, alice):
    def chunk(finish_reason=None, content="half"):
        return {"choices": [{"index": 0, "delta": {"content": content}, "finish_reason": finish_reason}]}

    await serve(canned)
    for reason, *canned.events in [
        ("OUTCOME_UNKNOWN", chunk()),
        ("OUTCOME_UNKNOWN", chunk("stop")),
        ("OUTCOME_UNKNOWN", chunk(), "[DONE]"),
        ("INVALID_AGENT_RESPONSE", chunk(), "<html>"),
        ("INVALID_AGENT_RESPONSE", chunk("stop", 7), "[DONE]"),
    ]:
        assert failure(await alice.send()) == reason
    canned.events = [chunk("content_filter"), "[DONE]"]
    assert "content filter" in said(await alice.send())
    canned.events = [chunk(), {"error": {"message": f"{canned.url} ran out of memory"}}]
    assert said(await alice.send()).endswith("http://the-agent ran out of memory")


async def test_the_model_and_the_credential_are_the_operators(canned, serve, client):
    canned.models = ["large", "small"]
    await serve(canned)
    with pytest.raises(openai.BadRequestError, match=r"2 models \(large, small\).*options.model"):
        await Chat(client()).say("hello")
    await serve(canned, protocol="openai", options={"model": "small"}, auth={"bearer": "operators"})
    with pytest.raises(openai.BadRequestError, match="api_base"):
        await Chat(client()).say("hello", extra_body={"api_base": "elsewhere"})
    canned.error = 400, {"error": {"message": "The prompt is too long."}}
    with pytest.raises(openai.BadRequestError, match="too long"):
        await Chat(client()).say("hello")
    assert [(it["model"], head["Authorization"]) for it, head in zip(canned.bodies, canned.headers, strict=True)] == [
        ("small", "Bearer operators")
    ]
