"""Devices on aiocoap's own stack, with none of Sova's code: a client under OSCORE, and an agent as a process."""

import contextlib
import hashlib
import json
import sys

import aiocoap
from aiocoap.oscore import FilesystemSecurityContext

from tests.peers.processes import Server

TEXT, LINKS, BYTES, JSON, CBOR = 0, 40, 42, 50, 60
AGENT_SECRET = "0f" * 16


def secret_of(word):
    return hashlib.sha256(word.encode()).hexdigest()[:32]


def security_context(folder, secret, own_id, peer_id):
    folder.mkdir(parents=True, exist_ok=True)
    given = {"secret_hex": secret, "sender-id_hex": own_id.hex(), "recipient-id_hex": peer_id.hex()}
    (folder / "secret.json").write_text(json.dumps(given))
    return FilesystemSecurityContext(str(folder))


def context_of(folder, name, secret):
    """For a caller of Sova, with the Sender IDs that the manual gives."""
    return security_context(folder, secret, hashlib.sha256(name.encode()).digest()[:4], b"")


@contextlib.asynccontextmanager
async def client(context):
    it = await aiocoap.Context.create_client_context(transports=["oscore", "simple6"])
    if context is not None:
        it.client_credentials["coap://*"] = context
    try:
        yield it
    finally:
        await it.shutdown()


class CoapAgent(Server):
    """See `agent_coap`. It serves CoAP on the UDP port of the same number."""

    ready_path = "/control/journal"

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [sys.executable, "-m", "tests.peers.agent_coap", str(self.port), str(self.folder)]
        self.settings = {"url": f"coap://127.0.0.1:{self.port}/agent", "auth": {"oscore": AGENT_SECRET}}
