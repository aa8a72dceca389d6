"""The public types, as a user's type checker sees them. Each `type: ignore` is a mistake that must be caught."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import assert_type

import sova


@sova.agent
def add(a: int, b: int) -> int:
    return a + b


@sova.agent(name="chat", concurrency=2)
async def chat(text: str, ctx: sova.Context) -> AsyncIterator[str]:
    yield assert_type(await ctx.ask("Why?"), str)


def blocking(client: sova.Client) -> None:
    assert_type(add(1, 2), int)
    result = assert_type(client.call("add", skill="add", arguments={"a": 1}, files=[Path()], timeout=1), sova.Result)
    assert_type(client.answer(result, "4").files, list[sova.File])
    assert_type(result.question, str | None)
    assert_type(client.find("sums", tag="maths"), list[sova.Found])
    assert_type(next(client.stream(need="sums")), sova.Chunk)
    assert_type(client.tasks(), list[sova.TaskSummary])
    add("1", 2)  # type: ignore[arg-type]
    client.call("add", skil="add")  # type: ignore[call-arg]
    client.call("add", skill=1)  # type: ignore[arg-type]
    sova.Clint()  # type: ignore[attr-defined]


async def waiting(client: sova.AsyncClient) -> None:
    async for chunk in client.watch(await client.start("chat", "hello")):
        assert_type(chunk.text, str)
