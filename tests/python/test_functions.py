"""Hosted functions, in a node in this process, called with the client."""

import asyncio
import contextlib
import functools
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

import sova
from sova.protocols.python import job
from sova.protocols.python.endpoint import FunctionEndpoint
from tests.calls.harness import KEYS, until
from tests.peers.processes import PATIENCE


@dataclass
class Order:
    item: str
    price: Decimal


def plain(text: str):
    return text + "!"


async def coroutine(text):
    return text + "!"


def generator(text: str):
    yield text
    return "!"


async def async_generator(text: str):
    yield text
    yield "!"


def decorated(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


@pytest.fixture
def batches(monkeypatch):
    """Those that the endpoint has yielded."""
    seen, send = [], FunctionEndpoint.send

    async def watched(*arguments):
        async for batch in send(*arguments):
            seen.append(batch)
            yield batch

    monkeypatch.setattr(FunctionEndpoint, "send", watched)
    return seen


@pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator, decorated(async_generator)])
async def test_every_kind_of_function_takes_text_as_it_is_and_a_quick_one_costs_one_batch(
    host, batches, monkeypatch, function
):
    monkeypatch.setattr("sova.protocols.python.endpoint.GATHER", PATIENCE)
    client = await host(function)
    result = await client.call("it", '{"skill": "x"}')
    assert (result.state, result.text, len(batches)) == ("completed", '{"skill": "x"}!', 1)
    assert (await client.call("it", skill=function.__name__, arguments={"text": "a"})).text == "a!"
    with pytest.raises(sova.CallerFault, match="takes no files"):
        await client.call("it", "see", files=[b"unseen"])


async def test_typed_parameters_are_a_schema_and_are_validated(host):
    runs = []

    def total(orders: list[Order], times: int = 1, unit: Literal["eur", "usd"] = "eur", notes: list[str] = ["-"]):  # noqa: B006
        runs.append(notes)
        return {"sum": orders[0].price, "times": times + 1, "unit": unit}

    client = await host(total)
    schema = host.node.directory.get("it").description.skills[0].input_schema
    assert (schema["type"], schema["required"], list(schema["$defs"])) == ("object", ["orders"], ["Order"])
    price = Decimal("0.1234567890123456789012345")
    result = await client.call("it", {"orders": [Order("lamp", price)], "times": 2**70})
    assert result.data == {"sum": price, "times": 2**70 + 1, "unit": "eur"}
    for message, options, told in [
        ({"orders": [{"item": 1}]}, {}, r"\$.orders\[0\].item"),
        ({"orders": [], "tims": 2}, {}, "unknown field `tims`"),
        ('{"orders": [], "unit": "yen"}', {}, "yen"),
        ("hello", {}, "takes orders, times, unit, notes"),
        (None, {"skill": "other"}, "no skill 'other'"),
    ]:
        with pytest.raises(sova.CallerFault, match=told):
            await client.call("it", message, **options)
    assert runs == [["-"]]


class Line(pydantic.BaseModel):
    price: Decimal
    count: int = pydantic.Field(1, gt=0, alias="howMany")


class Basket(pydantic.BaseModel):
    lines: list[Line]
    inner: "Basket | None" = None


async def test_pydantic_models_are_parameters_and_results(host):
    def last(basket: Basket, spare: Line = Line(price=1), more: list[Line] | None = None):  # noqa: B008
        return {"lines": [basket.lines[-1], spare, *more]}

    client = await host(last)
    schema = host.node.directory.get("it").description.skills[0].input_schema
    price = Decimal("0.1234567890123456789012345")
    given = {"basket": {"lines": [{"price": price, "howMany": 2**70}]}, "more": [Line(price=2)]}
    lines = [(it["price"], it["howMany"]) for it in (await client.call("it", given)).data["lines"]]
    assert lines == [(str(price), 2**70), ("1", 1), ("2", 1)]
    wrong = {"basket": {"lines": [], "inner": {"lines": [{"price": 1, "howMany": 0}]}}}
    with pytest.raises(sova.CallerFault, match=r"inner.lines.0.howMany`: .*greater than 0.*\$.basket"):
        await client.call("it", wrong)
    validator = jsonschema.Draft202012Validator(schema)
    assert (validator.is_valid({"basket": {"lines": [{"price": 1}]}}), validator.is_valid(wrong)) == (True, False)


async def test_a_file_may_be_optional(host):
    def size(text: str, file: sova.File | None = None):
        return [text, file and len(file.content)]

    client = await host(size)
    assert [(await client.call("it", "a", files=it)).data for it in ([], [b"12"])] == [["a", None], ["a", 2]]
    with pytest.raises(sova.CallerFault, match="takes one file"):
        await client.call("it", "a", files=[b"1", b"2"])


async def test_files_go_in_and_come_out_apart(host, tmp_path):
    (tmp_path / "note.txt").write_text("note")

    def convert(scan: sova.File, copies: int = 1):
        yield b"a"
        yield b"b"
        yield ["here", *[scan] * copies, tmp_path / "note.txt"]

    client, scan = await host(convert), sova.File(bytes(range(256)), "scan.png", "image/png")
    result = await client.call("it", files=[scan], arguments={"copies": 2})
    unnamed, note = sova.File(b"ab", "", "application/octet-stream"), sova.File(b"note", "note.txt", "text/plain")
    assert (result.text, result.files) == ("here", [unnamed, scan, scan, note])
    assert len((await client.call("it", scan)).files) == 3
    with pytest.raises(sova.CallerFault, match="takes one file"):
        await client.call("it", {"copies": 2})


async def test_a_value_is_sent_as_it_was_when_it_was_yielded(host):
    async def count():
        state = {"n": 0}
        for state["n"] in range(3):
            yield state

    result = await (await host(count)).call("it", "go")
    assert [it.data["n"] for it in result.parts] == [0, 1, 2]


@pytest.mark.parametrize("blocking", [False, True])
async def test_whatever_a_function_raises_fails_its_task_alone_and_tells_only_the_log(host, caplog, blocking):
    faults = {
        "error": lambda: int("a secret"),
        "exit": lambda: sys.exit("a secret"),
        "stop": lambda: next(iter(())),
        "cancelled": lambda: throw(asyncio.CancelledError()),
        "interrupt": lambda: throw(KeyboardInterrupt()),
        "object": object,
        "surrogate": lambda: "\ud800",
        "deadlock": lambda: throw(OSError()) if blocking else sova.Client().call("it", "fine"),
    }

    def work(text: str):
        return faults.get(text, lambda: text)()

    async def async_work(text: str):
        return work(text)

    client = await host(work if blocking else async_work)
    for name in faults:
        caplog.clear()
        with pytest.raises(sova.TaskFailed) as failure:
            await client.call("it", name)
        assert failure.value.result.status == "The agent met an error of its own. Sova's log has the cause."
        assert failure.value.task_id in caplog.text
        assert "Traceback" in caplog.text
    assert (await client.call("it", "fine")).text == "fine"


def throw(error):
    raise error


async def test_a_function_fails_on_purpose_and_its_output_so_far_is_kept(host, monkeypatch):
    monkeypatch.setattr(job, "MAX_TASK_BYTES", 1000)

    async def work(text: str):
        yield "half"
        while text == "endless":
            yield "more"
        raise sova.Fail("No paper.")

    client = await host(work)
    with pytest.raises(sova.TaskFailed, match="is failed: No paper") as failure:
        await client.call("it", "go")
    assert failure.value.result.text == "half"
    with pytest.raises(sova.TaskFailed, match="larger than"):
        await client.call("it", "endless")


async def test_a_thread_asks_reports_and_recalls(host):
    def chat(text: str, ctx: sova.Context):
        ctx.progress("thinking")
        if text == "ask":
            yield "before"
            yield ctx.ask_blocking("Which?") + str(ctx.data)
        else:
            yield [[ctx.caller], *([it.role, it.text] for it in ctx.conversation_blocking())]

    client = await host(chat)
    stream = client.stream("it", "ask")
    assert [(it.progress, it.text) async for it in stream] == [("thinking", ""), ("", "before")]
    assert stream.result.question == "Which?"
    answering = client.stream(task=stream.result.id, message="this", data=1)
    assert [it.text async for it in answering] == ["this1"]
    assert (answering.result.text, answering.result.question) == ("before\nthis1", None)
    [caller], *said = (await client.call("it", "recall", context=stream.result)).data
    assert caller == "key/alice"
    first_lines = [f"{role}: {text.splitlines()[0]}" for role, text in said]
    assert first_lines == ["user: ask", "agent: before", "user: this", "agent: this1"]
    assert (await host.bob.call("it", "recall", context=stream.result.context)).data == [["key/bob"]]


async def test_the_conversation_holds_the_questions_that_were_asked(host):
    async def chat(ctx):
        await ctx.ask("Which?")
        await ctx.ask("Why?")
        return [it.text for it in await ctx.conversation()]

    client = await host(chat)
    asked = await client.answer(await client.call("it", "go"), "this")
    assert (await client.answer(asked, "because")).data == ["go", "Which?", "this", "Why?"]


async def test_questions_that_are_asked_at_once_each_get_their_own_answer(host):
    async def survey(ctx):
        return await asyncio.gather(ctx.ask("First?"), ctx.ask("Second?"))

    client = await host(survey, concurrency=1)
    first = await client.call("it", "go")
    second = await client.answer(first, "one")
    assert (first.question, second.question) == ("First?", "Second?")
    assert (await client.answer(second, "two")).data == ["one", "two"]


@pytest.fixture(params=["async", "thread"])
def asker(request):
    """A function that asks. It lists the tasks for which it has started, and those for which it was canceled."""

    async def in_loop(ctx):
        asker.started.append(ctx.task_id)
        try:
            return await ctx.ask("Well?")
        except asyncio.CancelledError:
            asker.released.append(ctx.task_id)
            raise

    def in_thread(ctx):
        asker.started.append(ctx.task_id)
        try:
            return ctx.ask_blocking("Well?")
        except asyncio.CancelledError:
            asker.released.append(ctx.task_id)
            raise

    asker = in_loop if request.param == "async" else in_thread
    asker.started, asker.released = [], []
    return asker


async def test_a_question_holds_no_seat_outlasts_a_reload_and_is_released_on_cancel(host, asker):
    client = await host(asker, concurrency=1)
    kept, dropped = await client.call("it", "go"), await client.call("it", "go")
    await host.node.reload(host.config(concurrency=2))
    assert (await client.cancel(dropped)).state == "canceled"
    await until(lambda: asker.released == [dropped.id])
    assert (await client.answer(kept, "yes")).text == "yes"


async def test_whoever_leaves_the_most_questions_open_loses_their_oldest(host, asker):
    client = await host(asker, options={"max_questions": 2})
    bobs, oldest, _ = await host.bob.call("it", "go"), await client.call("it", "go"), await client.call("it", "go")
    await until(lambda: asker.released == [oldest.id])
    assert (await host.bob.answer(bobs, "yes")).text == "yes"
    assert [it.id for it in await until(lambda: client.tasks(state="failed"))] == [oldest.id]


async def test_a_question_that_is_open_too_long_fails_its_task(host, asker):
    client = await host(asker, options={"question_timeout": "1ms"})
    with contextlib.suppress(sova.TaskFailed):  # It may be over that soon.
        await client.start("it", "go")
    [asked] = await until(lambda: client.tasks(state="failed"))
    await until(lambda: asker.released == [asked.id])
    assert (await client.task(asked)).task.metadata["sova"]["reason"] == "AGENT_LOST"
    with pytest.raises(sova.CallerFault, match="is failed"):
        await client.answer(asked, "late")
    assert asker.started == [asked.id]


async def test_an_answer_that_is_data_is_not_lost(host, asker):
    client = await host(asker)
    for data, text in (4, "4"), (False, "false"), ("Oslo", "Oslo"), ({"n": 2**70}, f'{{"n":{2**70}}}'):
        assert (await client.answer(await client.call("it", "go"), data=data)).text == text


async def test_an_answer_after_a_restart_fails_and_reruns_nothing(host, asker):
    client = await host(asker)
    asked = await client.call("it", "go")
    await host.stack.aclose()
    await host(asker)
    await until(lambda: asker.released == [asked.id])
    with pytest.raises(sova.TaskFailed, match="no longer waiting") as failure:
        await client.answer(asked, "late")
    assert (failure.value.reason, asker.started) == ("AGENT_LOST", [asked.id])


async def test_a_canceled_thread_keeps_its_place_until_it_ends(host):
    go_on, seen = threading.Event(), []

    def slow(text: str, ctx: sova.Context):
        seen.append(text)
        go_on.wait(PATIENCE)
        seen.append(ctx.canceled)
        ctx.progress("nearly")
        seen.append("finished")

    client = await host(slow, concurrency=1)
    first = await client.start("it", "first")
    await until(lambda: seen)
    await client.cancel(first)
    second = await client.start("it", "second")
    assert seen == ["first"]
    go_on.set()
    await client.wait(second)
    assert seen == ["first", True, "second", False, "finished"]


async def test_an_async_function_that_blocks_does_not_hold_up_the_node(host):
    blocked, go_on = threading.Event(), threading.Event()

    async def careless():
        blocked.set()
        return go_on.wait(PATIENCE)

    client = await host(careless)
    task = await client.start("it", "go")
    await until(blocked.is_set)
    assert (await client.task(task)).state in ("submitted", "working")
    go_on.set()
    assert (await client.wait(task)).data is True


async def test_silence_outlasts_the_answer_timeout_but_not_the_tasks(host, batches):
    ended = threading.Event()

    async def silent():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    client = await host(silent, timeouts={"answer": "400ms", "task": "1s"})
    with pytest.raises(sova.TaskFailed, match="not done within its 1 seconds"):
        await client.call("it", "go")
    await until(ended.is_set)
    assert [] in batches


async def test_a_generator_that_never_awaits_lets_other_calls_through(host):
    closed = threading.Event()

    async def flood(text: str):
        try:
            while text == "flood":
                yield "."
        finally:
            closed.set() if text == "flood" else None
        yield text

    client = await host(flood)
    flooding = await client.start("it", "flood")
    assert (await client.call("it", "quick")).text == "quick"
    assert (await client.cancel(flooding)).state == "canceled"
    await until(closed.is_set)


async def test_progress_is_thinned_out_so_that_it_cannot_fill_a_task(host, monkeypatch):
    monkeypatch.setattr(job, "PROGRESS_INTERVAL", 1e12)

    async def chatty(ctx):
        for number in range(10_000):
            ctx.progress(str(number))

    reports = [it.progress async for it in (await host(chatty)).stream("it", "go")]
    assert reports == list(map(str, range(job.FREE_PROGRESS)))


@pytest.mark.parametrize("headers", [{}, {"X-OpenWebUI-Chat-Id": "chat"}], ids=["handle", "named"])
async def test_a_chats_answer_to_a_lapsed_question_is_not_run_as_a_new_task(host, asker, headers):
    client = await host(asker, options={"max_questions": 1})
    messages, http = [], openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
    async with openai.AsyncOpenAI(base_url=f"{host.node.url}/v1", api_key=KEYS["alice"], http_client=http) as chat:

        async def say(text):
            messages.append({"role": "user", "content": text})
            answer = await chat.chat.completions.create(model="it", messages=messages, extra_headers=headers)
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})

        await say("go")
        await client.call("it", "another")
        await until(lambda: client.tasks(state="failed"))
        with pytest.raises(openai.InternalServerError, match="among too many"):
            await say("late")
        await say("go again")
    assert len(asker.started) == 3


async def test_answers_are_not_mixed_up_while_the_functions_loop_is_held(host):
    go_on = threading.Event()

    async def survey(ctx):
        asked = asyncio.gather(ctx.ask("First?"), ctx.ask("Second?"))
        await asyncio.sleep(0)
        go_on.wait(PATIENCE)
        return await asked

    client = await host(survey)
    second = await client.answer(await client.call("it", "go"), "one")
    last = asyncio.ensure_future(client.answer(second, "two"))

    async def is_answered():
        return (await client.task(second)).state == "working"

    await until(is_answered)
    go_on.set()
    assert (await last).data == ["one", "two"]


async def test_what_a_function_left_running_may_clean_up_when_the_node_stops(host):
    kept, cleaned = [], threading.Event()

    async def flusher():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)
            cleaned.set()

    async def starter():
        kept.append(asyncio.create_task(flusher()))

    await (await host(starter)).call("it", "go")
    await host.stack.aclose()
    assert cleaned.is_set()
