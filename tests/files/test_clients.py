"""`sova.Client`, the command line and curl, against a node that is a process of its own."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from yarl import URL

import sova as api
from sova.model.errors import InvalidParams, NotFound, TooLarge
from sova.sdk.messages import MAX_ATTACHED
from tests.calls.harness import KEYS
from tests.files.shelf import ALL_BYTES, MIB, noise
from tests.peers.processes import Sova

AGENTS = '''
import sova

@sova.agent
def measure(files: list[sova.File]) -> list[int]:
    """Takes only bytes."""
    return [len(it.content) for it in files]

@sova.agent
def reverse(context: sova.Context) -> sova.Part:
    """Takes a link, and answers with one."""
    from urllib.request import build_opener, ProxyHandler
    with build_opener(ProxyHandler({})).open(context.urls[0]) as file:
        return sova.Client().upload(file.read()[::-1], name="reversed.bin")

@sova.agent
async def recall(context: sova.Context) -> list[int]:
    """Reads the conversation."""
    return [len(it.content) for said in await context.conversation() for it in said.files]
'''
LARGE = MAX_ATTACHED + MIB


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    (folder / "agents.py").write_text(AGENTS)
    agents = {it: {"python": f"{folder}/agents.py:{it}"} for it in ("measure", "reverse", "recall")}
    agents["reverse"]["files"] = {"links": True}
    config = {
        "agents": agents,
        "callers": {"alice": {"key": KEYS["alice"], "slice": "radio"}},
        "slices": {"radio": {"slow": True}},
        "files": {"max_size": "300MiB"},
    }
    with Sova(folder, config) as node:
        yield node


@pytest.fixture
def client(node):
    with api.Client(node.url, KEYS["alice"]) as client:
        yield client


@pytest.fixture
def large(tmp_path):
    (path := tmp_path / "scan.bin").write_bytes(noise(LARGE))
    return path


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_upload_send_download_and_remove(client, tmp_path):
    link = client.upload(api.File(ALL_BYTES, "../é.png"))
    assert client.call("measure", files=[link, b"abc"]).data == [256, 3]
    saved = [client.download(it, tmp_path) for it in (link, link.url)]
    assert [(it.name, it.read_bytes()) for it in saved] == [("é.png", ALL_BYTES), ("é-2.png", ALL_BYTES)]
    client.remove_file(link)
    with pytest.raises(NotFound):
        client.download(link, tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(saved)


def test_files_that_do_not_fit_in_a_message_go_by_link(client, large, tmp_path):
    [link] = client.call("reverse", files=[large]).urls
    assert client.download(link, tmp_path).read_bytes() == noise(LARGE)[::-1]
    with pytest.raises(TooLarge, match="this agent is not sent links"):
        client.call("measure", files=[large])
    with pytest.raises(InvalidParams, match="`upload` them"):
        client.call("reverse", files=[large], message_id="once")


def test_an_earlier_turns_file_is_in_the_conversation_until_it_is_removed(client):
    link = client.upload(ALL_BYTES)
    first = client.call("recall", files=[link])
    assert client.call("recall", "again", context=first).data == [256]
    client.remove_file(link)
    assert client.call("recall", "again", context=first).data == []


def test_a_refusal_stops_an_upload_at_once(client, tmp_path):
    with pytest.raises(TooLarge, match="up to 300 MiB"):
        client.upload(sparse(tmp_path / "huge", 2**40))
    assert client.upload(b"the connection is not left in the middle of that").url


def test_the_command_line(node, large, tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "sova", *map(str, words), "--url", node.url, "--key", KEYS["alice"]]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)

    assert run("call", "reverse", "-f", large).stderr == "Saved reversed.bin\n"
    assert (tmp_path / "reversed.bin").read_bytes() == noise(LARGE)[::-1]
    link = run("files", "upload", "reversed.bin").stdout.strip()
    assert run("files").stdout.splitlines()[1].split()[::4] == [link[-40:], "reversed.bin"]
    assert run("files", "download", link[-40:], "-o", "out").stdout == "out/reversed.bin\n"


def test_curl_moves_a_file_far_larger_than_the_memory_that_sova_takes_for_it(node, tmp_path):
    def curl(*words):
        command = ["curl", "-sSf", "--noproxy", "*", "-H", f"Authorization: Bearer {KEYS['alice']}", *words]
        return subprocess.run(command, capture_output=True, check=True).stdout

    def peak():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024

    status = Path(f"/proc/{node.process.pid}/status")
    if not status.exists():
        pytest.skip("Only Linux tells a process's peak memory.")
    status.with_name("clear_refs").write_text("5")
    before = psutil.Process(node.process.pid).memory_info().rss
    link = json.loads(curl("-T", sparse(tmp_path / "film", 200 * MIB), f"{node.url}/files?name=film"))["url"]
    curl("-C", "-", "-o", sparse(tmp_path / "copy", 5), link)
    assert (tmp_path / "copy").stat().st_size == 200 * MIB and peak() - before < 40 * MIB
    (tmp_path / "copy").unlink()
    curl("-X", "DELETE", link)


async def test_a_download_goes_on_where_it_broke_off(node, client, tmp_path):
    async def pipe(reader, writer, limit=None):
        while (limit is None or limit > 0) and (data := await reader.read(limit or 2**16)):
            writer.write(data)
            limit = limit and limit - len(data)
        writer.close()

    async def breaking(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", node.port)
        await asyncio.gather(pipe(reader, inner_writer), pipe(inner_reader, writer, MIB))

    link = await api.AsyncClient(node.url, KEYS["alice"]).upload(noise(5 * MIB // 2))
    async with await asyncio.start_server(breaking, "127.0.0.1", 0) as link_that_breaks:
        url = URL(node.url).with_port(link_that_breaks.sockets[0].getsockname()[1])
        saved = await api.AsyncClient(str(url), KEYS["alice"]).download(link, tmp_path)
    assert saved.read_bytes() == noise(5 * MIB // 2)
