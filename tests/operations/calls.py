"""Requests and commands, as clients and operators make them."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import grpc
import httpx
from a2a import types
from a2a.types.a2a_pb2_grpc import A2AServiceStub

from tests.peers.processes import PATIENCE

SOVA = str(Path(sys.executable).with_name("sova"))
KEY = "the-key-of-alice"
ALICE = {"alice": {"key": KEY}}

http = httpx.Client(trust_env=False, timeout=PATIENCE, headers={"Connection": "close"})


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def message(text="hello", **fields):
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def send(sova, agent, text="hello", *, key=None, wait=True, **fields):
    """Returns the task, from a Sova that runs as a process."""
    body = {"message": message(text, **fields), "configuration": {"returnImmediately": not wait}}
    answer = http.post(f"{sova.agent_url(agent)}/message:send", json=body, headers=bearer(key))
    return answer.raise_for_status().json()["task"]


def agents(sova):
    """Each served agent's availability, by name."""
    answer = http.get(f"{sova.url}/api/agents", headers=bearer(sova.admin_key)).raise_for_status()
    return {agent["name"]: agent["availability"] for agent in answer.json()["agents"]}


def log_lines(sova):
    lines = sova.log.read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


@contextmanager
def started(*arguments, **options):
    """A `sova` command as a process of its own."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([SOVA, *map(str, arguments)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


class Door:
    """A client of a node that runs in the test's own process."""

    def __init__(self, node, http):
        self.node, self.http, self.url = node, http, node.url
        self.admin = node.home.admin_key.read_text().strip()

    def request(self, method, path, key=None, headers=None, **options):
        return self.http.request(method, self.url + path, headers=bearer(key) | (headers or {}), **options)

    def get(self, path, key=None, headers=None):
        return self.request("GET", path, key, headers)

    def send(self, agent, key=None, headers=None, *, text="hello", **configuration):
        body = {"message": message(text), "configuration": configuration}
        return self.request("POST", f"/agents/{agent}/message:send", key, headers, json=body)

    def rpc(self, agent, method, params, key=None):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.request("POST", f"/agents/{agent}", key, json=body)

    async def grpc(self, method, request, key=None, headers=None, credentials=None):
        """Returns the name of the status code."""
        address, options = str(self.node.site.grpc), [("grpc.enable_http_proxy", 0)]
        channel = (
            grpc.aio.secure_channel(address, credentials, options)
            if credentials
            else grpc.aio.insecure_channel(address, options)
        )
        async with channel:
            metadata = list((bearer(key) | (headers or {})).items())
            call = getattr(A2AServiceStub(channel), method)(request, metadata=metadata, timeout=PATIENCE)
            return (await call.code()).name

    def grpc_send(self, agent, key=None, headers=None, credentials=None):
        sent = types.Message(message_id=str(uuid.uuid4()), role="ROLE_USER", parts=[types.Part(text="hello")])
        return self.grpc("SendMessage", types.SendMessageRequest(tenant=agent, message=sent), key, headers, credentials)

    def stored(self):
        """Every byte of the store, its write-ahead log included."""
        return b"".join(path.read_bytes() for path in self.node.home.path.glob("sova.db*"))


def state(response):
    return response.raise_for_status().json()["task"]["status"]["state"].removeprefix("TASK_STATE_")
