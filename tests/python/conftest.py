import os
import sys
import textwrap
from contextlib import AsyncExitStack

import pytest

import sova
from sova.config import Config
from sova.home import Home
from sova.node import Node
from sova.protocols.python import loading
from tests.calls.harness import KEYS


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No client may find the Sova of whoever runs the tests."""
    for name in {it for it in os.environ if it.startswith("SOVA_")} - {"SOVA_NAME_SERVER", "SOVA_SEARCH_MODEL"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SOVA_DATA", str(tmp_path / "data"))


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a Python file. Whatever is imported from it is forgotten after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(loading, "_modules", {})

    def write(name, code):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(code))
        return tmp_path / name

    yield write
    for name, module in list(sys.modules.items()):
        if str(module.__dict__.get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


class Host:
    """A node in the test's process, whose agent "it" is a function of the test's."""

    def __init__(self, home, app):
        self.home, self.app, self.stack = home, app, AsyncExitStack()
        self.alice, self.bob = (sova.AsyncClient(key=key) for key in KEYS.values())

    async def __call__(self, function, **settings):
        loading._module(self.app).it = sova.agent(function)
        self.node = await self.stack.enter_async_context(Node(self.config(**settings), self.home))
        return self.alice

    def config(self, **settings):
        agents = {"it": {"python": f"{self.app}:it", **settings}}
        callers = {name: {"key": key} for name, key in KEYS.items()}
        return Config.read({"listen": "127.0.0.1:0", "grpc": False, "agents": agents, "callers": callers})


@pytest.fixture
async def host(tmp_path, write):
    host = Host(Home(tmp_path / "data"), write("app.py", ""))
    async with host.stack:
        yield host
