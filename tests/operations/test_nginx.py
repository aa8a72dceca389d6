"""Sova behind an nginx that has `proxy_pass` and nothing else."""

import getpass
import shutil
import uuid
from pathlib import Path

import pytest

from tests.interop import client_1_0
from tests.operations.calls import ALICE, KEY, bearer, http, started
from tests.peers.processes import Server, Sova, require, wait_until

CONFIG = """
daemon off;
master_process off;
user {user};
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port};
        location /sova/ {{ proxy_pass {sova}/; }}
    }}
}}
"""


class Nginx(Server):
    ready_path = "/sova/readyz"

    def __init__(self, folder, sova):
        super().__init__(folder)
        program = require(Path(shutil.which("nginx") or "/usr/sbin/nginx"), "install nginx")
        (self.folder / "nginx.conf").write_text(CONFIG.format(user=getpass.getuser(), port=self.port, sova=sova.url))
        self.command = [program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        self.public_url = f"{self.url}/sova"


@pytest.fixture
def published(stock, tmp_path):
    sova = Sova(tmp_path)
    nginx = Nginx(tmp_path, sova)
    sova.configure({"agents": {"echo": stock.url}, "callers": ALICE, "public_url": nginx.public_url, "drain": "10ms"})
    with sova, nginx:
        yield sova, nginx


def test_a_first_try_does_not_reach_through_it(stock, tmp_path):
    with Sova(tmp_path, urls=[stock.url]) as sova, Nginx(tmp_path, sova) as nginx:
        assert [http.get(f"{url}/api/agents").status_code for url in (sova.url, nginx.public_url)] == [200, 401]


async def test_a_stock_client_gets_each_event_as_it_happens(published, stock):
    _, nginx = published
    for binding in ("JSONRPC", "HTTP+JSON"):
        sent = {"message_id": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "chunks 2 600"}]}
        chunks = []
        async with client_1_0.connect(f"{nginx.public_url}/agents/echo", binding, bearer(KEY)) as client:
            async for event in client.stream(sent):
                chunks += [part.text for part in event.artifact.parts] if hasattr(event, "artifact") else []
                if chunks == ["0 "]:
                    stock.release(sent["message_id"])  # The agent sends no more until the first has come through.
        assert chunks == ["0 ", "1 "]


def test_a_call_rides_out_a_restart_behind_it(published, stock):
    sova, nginx = published
    with started("call", "echo", "chunks 2 600", "--url", nginx.public_url, "--key", KEY) as call:
        assert call.stdout.read(2) == "0 "
        sova.kill()
        wait_until(lambda: "connect() failed" in nginx.log.read_text(), "a retry to find Sova away")
        sova.start()
        stock.release(*stock.working())
        assert (call.stdout.read(), call.stderr.read(), call.wait()) == ("1 \n", "", 0)
