"""`acp-sdk`'s client, which runs in an environment of its own. Give it Sova's URL and a key."""

import asyncio
import json
import sys
from base64 import b64encode

import httpx
from acp_sdk.client import Client
from acp_sdk.models import ACPError, Message, MessageAwaitResume, MessagePart
from acp_sdk.shared import ResourceLoader


def answer(text):
    return MessageAwaitResume(message=Message(parts=[MessagePart(content=text)]))


def gist(run):
    return [run.status.value, *map(str, run.output), *([run.error.message] if run.error else [])]


async def told(events):
    return [it.part.content if it.type == "message.part" else it.type async for it in events]


async def refusal(attempt):
    try:
        await attempt
    except ACPError as error:
        return error.error.code


async def settled(client, run):
    while not (run := await client.run_status(run_id=run.run_id)).status.is_terminal:
        await asyncio.sleep(0.01)
    return run


async def use(client):
    seen, to = {"ping": await client.ping()}, {"agent": "agent"}
    seen["agents"] = [it.name async for it in client.agents()]
    seen["manifest"] = (await client.agent(name="agent")).description
    seen["sync"] = gist(await client.run_sync("hello", **to))
    seen["reply"] = gist(await client.run_sync("reply once", **to))
    seen["failure"] = gist(await client.run_sync("fail", **to))
    seen["stream"] = await told(client.run_stream("chunks 2", **to))
    run = await settled(client, await client.run_async("chunks 2", **to))
    seen["async"], seen["events"] = gist(run), await told(client.run_events(run_id=run.run_id))

    run = await client.run_sync("ask", **to)
    seen["question"] = [run.status.value, str(run.await_request.message)]
    seen["resumed"] = await told(client.run_resume_stream(answer("ask again"), run_id=run.run_id))
    seen["answered"] = gist(await client.run_resume_sync(answer("Oslo"), run_id=run.run_id))
    seen["answered twice"] = await refusal(client.run_resume_async(answer("Oslo"), run_id=run.run_id))

    run = await client.run_async("work 600", **to)
    seen["cancel"] = gist(await settled(client, await client.run_cancel(run_id=run.run_id)))

    content = b64encode(bytes(range(256))).decode()
    parts = [
        MessagePart(name="all.bin", content_type="application/x-all", content=content, content_encoding="base64"),
        MessagePart(content="As it says", metadata={"kind": "citation", "title": "A book"}),
        MessagePart(content_type="application/json", content='{"a":true}'),
    ]
    seen["parts come back"] = (await client.run_sync(parts, **to)).output[0].parts == parts

    async with client.session() as session:
        await session.run_sync("first", **to)
        seen["conversation"] = len(json.loads(str((await session.run_sync("report", **to)).output[0]))["conversation"])
        history = (await session.refresh_session()).load_history(loader=ResourceLoader(client=client.client))
        seen["history"] = [[it.role, str(it)[:6]] async for it in history]
    seen["no agent"] = await refusal(client.run_sync("hello", agent="nobody"))
    return seen


async def main(url, key):
    seen = {}
    for place in ("/agents/agent/acp", "/acp"):
        headers = {"Authorization": f"Bearer {key}"}
        http = httpx.AsyncClient(base_url=url + place, headers=headers, trust_env=False, verify=False, timeout=30)
        async with Client(client=http) as client:
            seen[place] = await use(client)
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
