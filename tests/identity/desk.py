"""A node with one agent, and ways to knock at it with any credential."""

import asyncio
import json
import time

import grpc
import jwt
from a2a import types

from tests.calls.harness import message
from tests.peers.oidc import AUDIENCE
from tests.peers.scripted import PATIENCE

LIST_TASKS = "/lf.a2a.v1.A2AService/ListTasks"
LISTING = types.ListTasksRequest(tenant="agent").SerializeToString()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def trusting(issuer, **settings):
    return {"issuers": {"corp": {"url": issuer.url, "audience": AUDIENCE, **settings}}}


def rpc(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


class Desk:
    def __init__(self, sova, agent, session):
        self.sova, self.agent, self.session = sova, agent, session
        self.send = rpc("SendMessage", message=message())

    async def serve(self, *, callers=None, settings=None, **config):
        config = {"grpc": "127.0.0.1:0", "callers": callers or {}, **config}
        await self.sova.serve(self.agent, config=config, **(settings or {}))

    @property
    def site(self):
        return self.sova.node.site

    @property
    def url(self):
        return f"{self.sova.url}/agents/agent"

    @property
    def admin(self):
        return bearer(self.sova.home.admin_key.read_text().strip())

    def skip(self, seconds):
        """Sets the clock by which credentials are judged."""
        self.site.gate.identities.clock = lambda: time.time() + seconds

    async def knock(self, headers=None, *, path="/api/agents/agent", body=None, **options):
        """200 if it may see the agent, 404 if it is let in and may not, or else the status and the challenge."""
        method = "GET" if body is None else "POST"
        async with self.session.request(method, self.sova.url + path, headers=headers, data=body, **options) as answer:
            self.answer = await answer.json()
            challenge = answer.headers.get("WWW-Authenticate")
            return f"{answer.status} {challenge}" if challenge else answer.status

    async def call(self, headers=None, **options):
        """Sends a message, and returns what the agent is told of its caller."""
        sending = asyncio.ensure_future(self.knock(headers, path="/agents/agent", body=self.send, **options))
        self.send = rpc("SendMessage", message=message())
        receiving = asyncio.ensure_future(self.agent.receive())
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
        assert receiving.done(), (sending.result(), self.answer)
        receiving.result().complete("done")
        assert await sending == 200
        return jwt.decode(receiving.result().headers["Sova-Identity"], options={"verify_signature": False})

    def channel(self, credentials=None):
        address, options = str(self.site.grpc), [("grpc.use_local_subchannel_pool", 1)]
        if credentials is None:
            return grpc.aio.insecure_channel(address, options)
        return grpc.aio.secure_channel(address, credentials, options)

    async def over_grpc(self, headers=None, credentials=None):
        """How many tasks the caller has, or the error's code."""
        metadata = [(name.lower(), value) for name, value in (headers or {}).items()]
        async with self.channel(credentials) as channel:
            try:
                answer = await channel.unary_unary(LIST_TASKS)(LISTING, metadata=metadata, timeout=PATIENCE)
            except grpc.aio.AioRpcError as error:
                return error.code().name
        return types.ListTasksResponse.FromString(answer).total_size

    async def refusals(self):
        """The reasons in the audit log, oldest first."""
        entries = [it async for _, block in self.site.audit.latest(None) for it in block]
        return [it["reason"] for it in reversed(entries) if it["event"] == "refused"]
