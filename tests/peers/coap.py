"""Devices on aiocoap's own stack, with none of Sova's code: a client under OSCORE, and an agent as a process."""

import asyncio
import contextlib
import hashlib
import secrets
import sys

import aiocoap
from aiocoap import credentials, oscore

from tests.peers.processes import Server

TEXT, LINKS, BYTES, JSON, CBOR = 0, 40, 42, 50, 60
AGENT_SECRET = "0f" * 16


def secret_of(word):
    return hashlib.sha256(word.encode()).hexdigest()[:32]


class Context(oscore.CanProtect, oscore.CanUnprotect, oscore.SecurityContextUtils, credentials._Objectish):
    """In memory. As a server's, it starts as after a reboot, and recovers its replay window with Echo."""

    alg_aead = oscore.algorithms[oscore.DEFAULT_ALGORITHM]
    hashfun = oscore.hashfunctions[oscore.DEFAULT_HASHFUNCTION]
    id_context, authenticated_claims = None, ("sova",)

    def __init__(self, secret, own_id, peer_id):
        self.sender_id, self.recipient_id, self.sender_sequence_number = own_id, peer_id, 0
        self.recipient_replay_window = oscore.ReplayWindow(oscore.DEFAULT_WINDOWSIZE, lambda: None)
        self.echo_recovery = secrets.token_bytes(8)
        self.derive_keys(b"", bytes.fromhex(secret))

    def post_seqnoincrease(self): ...


def context_of(name):
    """For a caller of Sova, with the Sender IDs that the manual gives."""
    return Context(secret_of(name), hashlib.sha256(name.encode()).digest()[:4], b"")


@contextlib.asynccontextmanager
async def client(context):
    it = await aiocoap.Context.create_client_context(transports=["oscore", "simple6"])
    if context is not None:
        it.client_credentials["coap://*"] = context
    try:
        yield it
    finally:
        await it.shutdown()


async def notifications(it, context, request):
    """Every response to a request to observe. aiocoap's own iterator loses the last if it follows another closely."""
    protected, binding = context.protect(request)
    protected.remote, arrived = request.remote, asyncio.Queue()
    observing = it.request(protected, handle_blockwise=False)
    observing.observation.callbacks.append(arrived.put_nowait)
    outer = await observing.response
    yield context.unprotect(outer, binding)[0]
    while outer.opt.observe is not None:
        yield context.unprotect(outer := await arrived.get(), binding)[0]


class CoapAgent(Server):
    """See `agent_coap`. It serves CoAP on the UDP port of the same number."""

    ready_path = "/control/journal"

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [sys.executable, "-m", "tests.peers.agent_coap", str(self.port)]
        self.settings = {"url": f"coap://127.0.0.1:{self.port}/agent", "auth": {"oscore": AGENT_SECRET}}
