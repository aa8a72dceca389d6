"""What every pair must do. Where a side has declared a limit, its scenario asserts what happens instead."""

import re
from base64 import b64encode
from decimal import Decimal

from tests.matrix import limits
from tests.matrix.pair import until
from tests.matrix.talk import BYTES, Message, Turn, as_doubles, decode, new_id
from tests.peers.behaviour import FAILURE, QUESTION

AWKWARD = (
    " \ufeffZürich e\u0301 日本語 👩‍👩‍👧 \U0010ffff \u202eright to left\u202c \x00\x1b[0m\x7f\x85\u2028\u2029\uffff"
    ' "\\u0041" %41 &amp; <b> ```\r\n\r\ndata: [DONE]\n\n\ttrailing '
)
EVERY_BYTE = bytes(range(256))
NUMBERS = {
    "past a double": 2**53 + 1,
    "past 64 bits": -(10**30) - 1,
    "long": Decimal("0.1234567890123456789012345678901234567890"),
    "nested": [{"tiny": Decimal("1E-400"), "price": Decimal("12345678901234567.89")}, Decimal("0.5"), 0, None],
}
UNTIL_STOPPED = "600."
PAST_A_HEARTBEAT = "2.5"
"""Seconds. Sova writes to a quiet connection every two."""


async def text(pair):
    for stream in (False, True):
        turn = await pair.say(AWKWARD, stream=stream)
        assert (turn.error, turn.text) == (None, AWKWARD)


async def files(pair):
    if pair.has(limits.JSON_ONLY):
        assert "name a skill" in (await pair.call(Turn(Message(file=EVERY_BYTE)))).error
        return
    if pair.has(limits.NO_FILES) and not pair.caller.native:  # MCP itself has no place for one.
        assert "takes named arguments" in (await pair.call(Turn(Message(file=EVERY_BYTE)))).error
    turn = await pair.call(Turn(pair.agent.echo_bytes(EVERY_BYTE)))
    url = f"data:{BYTES};base64,{b64encode(EVERY_BYTE).decode()}"
    assert turn.error is None
    if pair.has(limits.TEXT_ONLY):
        assert (turn.text, turn.files) == (url, [])
    elif pair.has(limits.LINK):
        assert re.fullmatch(r"\[[^\]]+\]\((.+)\)", turn.text)[1] == url
    else:
        assert turn.files == [EVERY_BYTE]


async def numbers(pair):
    turn = Turn(pair.agent.echo_data(NUMBERS), exact=True)
    async with pair.client(exact=True) as caller:
        await caller.call(turn)
    assert turn.error is None
    numbers = as_doubles(NUMBERS) if pair.has(limits.DOUBLES) else NUMBERS
    if pair.has(limits.JSON_TEXT):
        assert (decode(turn.text), turn.data) == (numbers, [])
    elif pair.has(limits.CODE_BLOCK):
        assert decode(re.fullmatch(r"```json\n(.+)\n```", turn.text)[1]) == numbers
    else:
        assert turn.data == [numbers]


async def streaming(pair):
    turn, whole = await pair.say("chunks 5 0.01", stream=True), "0 1 2 3 4 "
    assert (turn.error, turn.text) == (None, whole)
    skips = pair.has(limits.LATEST_ONLY)
    if pair.has(limits.WHOLE) or pair.has(limits.UNSTREAMED):
        assert turn.pieces == [whole]
    elif pair.has(limits.PROGRESS_ONLY):
        assert turn.pieces == [whole]
        assert skips or "".join(turn.progress[:5]) == whole
        assert (await _heard_before_the_end(pair, "work")).progress == ["Working."]
    elif pair.has(limits.AS_PROGRESS):
        assert (turn.pieces, "".join(turn.progress)) == ([whole], whole)
        assert (await _heard_before_the_end(pair, "chunks 2")).progress == ["0 "]
    else:
        assert (await _heard_before_the_end(pair, "chunks 2")).pieces == ["0 "]


async def _heard_before_the_end(pair, command):
    turn = pair.turn(words := pair.marked(f"{command} {UNTIL_STOPPED}"), stream=True)
    async with pair.calling(turn) as calling:
        await until(lambda: turn.pieces or turn.progress or calling.done())
        assert not calling.done()
        heard = Turn(turn.message, pieces=[*turn.pieces], progress=[*turn.progress])
        await pair.caller.stop(calling, (await pair.task(words))["id"])
    return heard


async def questions(pair):
    for stream in (False, True):
        turn = await pair.say(words := pair.marked("ask "), answer="Tromsø", stream=stream)
        assert (turn.error, await pair.state(words)) == (None, "completed")
        if pair.has(limits.ASKS_IN_WORDS):
            assert (turn.questions, turn.text) == ([], QUESTION)
            report = await pair.say("report", context=turn.context, history=turn.history)
            assert [it["content"] for it in decode(report.text)["messages"]] == [words, QUESTION, "report"]
        elif pair.has(limits.CANNOT_ASK):
            assert (turn.questions, turn.text) == ([], words)
            refusal, *_ = await pair.caller.reach((await pair.task(words))["id"], turn.context)
            assert re.search("completed|has been answered", refusal)
        else:
            [question] = turn.questions  # The schema of a form may follow its words.
            assert (question.partition("\n\n")[0], turn.text) == (QUESTION, "Tromsø")


async def failure(pair):
    for stream in (False, True):
        turn = await pair.say(words := pair.marked("fail "), stream=stream)
        assert FAILURE in turn.error
        assert await pair.state(words) == "failed"


async def cancel(pair):
    for stream in (False, True):
        turn = pair.turn(words := pair.marked(f"work {UNTIL_STOPPED}"), stream=stream)
        async with pair.calling(turn) as calling:
            await _stop_at_work(pair, calling, words)
        assert calling.cancelled() or "cancel" in turn.error.lower()


async def _stop_at_work(pair, calling, words):
    async def stopped():
        return not await pair.works_on(task) and await pair.state(words) == "canceled"

    task = await pair.task(words)
    await until(lambda: pair.works_on(task))
    await pair.caller.stop(calling, task["id"])
    await until(stopped)


async def long_task(pair):
    """The caller leaves and comes back, and the work is done once."""
    words, same = pair.marked(f"work {PAST_A_HEARTBEAT}"), {"key": new_id(), "context": new_id()}
    async with pair.calling(pair.turn(words, **same)):
        task = await pair.task(words)
    turn = await pair.say(words, **same)
    assert (turn.error, turn.text) == (None, words)
    assert [it["id"] for it in await pair.tasks(words)] == [task["id"]]


async def ownership(pair):
    """To Bob, Alice's task is just like one that does not exist. It waits for an answer, if its agent can ask."""
    turn = await pair.say(words := pair.marked("ask "))
    task, unknown = await pair.task(words), new_id()
    async with pair.client("bob") as bob:
        hers, nobodys = await bob.reach(task["id"], turn.context), await bob.reach(unknown, turn.context)
    assert all(nobodys)
    assert hers == [it.replace(unknown, task["id"]) for it in nobodys]
    assert await pair.task(words) == task
    assert not set(await pair.caller.reach(task["id"], turn.context)) & set(hers)


ASKING = questions, ownership
SCENARIOS = {
    text: "Text with control characters, line separators, emoji and a BOM comes back unchanged, whole and streamed",
    files: "All 256 byte values come back",
    numbers: "Data comes back with 2^53 + 1, a 31-digit integer and a 40-digit decimal intact",
    streaming: "The first chunk arrives while the agent is still at work, and all arrive in order",
    questions: "The agent asks, the caller answers, and the same task completes",
    failure: "A failed task is an error to the caller, with the agent's words",
    cancel: "The agent itself stops working, and the task is canceled",
    long_task: "The caller leaves, repeats its request under its message id or `Idempotency-Key`, and is answered",
    ownership: "Another caller's task cannot be read, answered or canceled, and looks like one that does not exist",
}
