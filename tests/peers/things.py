"""node-wot, as a Thing and as a consumer."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

from jsonschema import Draft7Validator

from tests.peers.processes import ROOT, Server, require

_FOLDER = ROOT / "tests/peers/node"


def _installed(package):
    return require(_FOLDER / "node_modules" / package, "`make test` installs it")


def _command(script):
    _installed("@node-wot/core")
    return [require(Path(shutil.which("node") or "/usr/bin/node"), "install Node.js"), _FOLDER / script]


def validate(td):
    """Against W3C's schema of TD 1.1, as its own package has it."""
    schema = _installed("wot-thing-description-types") / "schema/td-json-schema-validation.json"
    Draft7Validator(json.loads(schema.read_text())).validate(td)
    return td


class Lamp(Server):
    """See thing.js. Over CoAP it needs a network namespace, since it then starts mDNS."""

    ready_path = "/lamp"

    def __init__(self, folder, *, coap=False, broker=None):
        super().__init__(folder)
        self.td_url, self.coap_url = f"{self.url}/lamp", f"coap://127.0.0.1:{self.port + 1}/lamp"
        at = {"http": self.port, "coap": coap and self.port + 1, "mqtt": broker}
        self.command = [*_command("thing.js"), json.dumps(at)]
        self.env = {"WOT_PORT": str(self.port)}


class ConsumerError(Exception): ...


class Consumer:
    def __enter__(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(_command("consumer.js"), stdin=pipe, stdout=pipe, encoding="utf-8")
        return self

    def __exit__(self, *exception):
        with self._process:
            self._process.kill()

    async def do(self, op, **order):
        """See consumer.js."""
        print(json.dumps({"op": op, **order}), file=self._process.stdin, flush=True)
        result = json.loads(await asyncio.to_thread(self._process.stdout.readline))
        if "error" in result:
            raise ConsumerError(result["error"])
        return result["value"]
