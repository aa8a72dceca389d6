"""Has the official 1.x client finish a task with a question, in both ways. Prints what it saw, as JSON."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client


async def converse(url, key, *, elicits):
    asked = []

    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"answer": "Oslo"})

    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        ClientSession(reader, writer, elicitation_callback=answer if elicits else None) as session,
    ):
        await session.initialize()
        result = await session.call_tool("call_agent", {"agent": "echo", "message": "ask"})
        if not elicits:
            asked.append(result.content[0].text)
            again = {"agent": "echo", "message": "Oslo", "task_id": result.structuredContent["task_id"]}
            result = await session.call_tool("call_agent", again)
    return [*asked, result.content[0].text, result.structuredContent["state"]]


print(json.dumps([asyncio.run(converse(*sys.argv[1:], elicits=it)) for it in (True, False)]))
