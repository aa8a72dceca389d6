"""Nodes and commands run in the test's own process, except where a real process is the point."""

import io
import json
import os
import sys
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

import httpx
import pytest

from sova.cli import main
from sova.config import Config
from sova.home import Home
from sova.net.address import HttpUrl
from sova.node import Node
from tests.operations.calls import SOVA, Door, eventually
from tests.operations.certificates import Authority
from tests.operations.mocks import LoopbackResolver, MockAgent
from tests.peers.processes import PATIENCE, StockAgent


@pytest.fixture(scope="package", autouse=True)
def own_environment(tmp_path_factory):
    """No command may find the Sova of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in {it for it in os.environ if it.startswith("SOVA_")} - {
            "SOVA_NAME_SERVER",
            "SOVA_SEARCH_MODEL",
            "SOVA_CORPUS",
        }:
            patch.delenv(name)
        patch.setenv("SOVA_DATA", str(tmp_path_factory.mktemp("unused")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("share")))
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def stock(tmp_path_factory):
    with StockAgent(tmp_path_factory.mktemp("stock")) as agent:
        yield agent


@pytest.fixture
def mocks():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(MockAgent(*arguments, **options))


@pytest.fixture
def mock(mocks):
    return mocks()


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def serve(tmp_path):
    """Runs a node with these settings, once every agent has been probed. A second run has the same data."""

    @asynccontextmanager
    async def serve(*urls, data="data", verify=False, **settings):
        config = Config.read({"listen": "127.0.0.1:0", **settings})
        node = Node(config, Home(tmp_path / data), list(map(HttpUrl, urls)), resolver=LoopbackResolver())
        async with node, httpx.AsyncClient(trust_env=False, timeout=PATIENCE, verify=verify) as http:
            directory = node.directory
            await eventually(lambda: all(it.availability != "unknown" for it in directory if it.settings.replicas))
            await eventually(lambda: all(it.availability == "down" for it in directory.configured.unnamed))
            yield Door(node, http)

    return serve


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a `sova` command. What would have been a traceback fails the test."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", [SOVA, *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), "utf-8"))
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run
