"""Sova installed outside the checkout. These tests need the package index."""

import subprocess
import sys
import sysconfig
import uuid
import venv
from pathlib import Path

import httpx
import pytest

from tests.interop import client_1_0
from tests.operations.calls import agents
from tests.peers.processes import ROOT, Sova, require, wait_until

pytestmark = pytest.mark.timeout(600)  # With an empty cache, every dependency is downloaded.


def pip(environment, *arguments):
    command = [sys.executable, "-m", "pip", "--python", environment / "bin/python", *arguments, "--quiet"]
    subprocess.run(command, check=True, cwd=environment)


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", "venv", {"base": environment}))


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """Holds only what the wheel asks for, so a dependency that it fails to declare is missed."""
    environment = tmp_path_factory.mktemp("wheel")
    venv.create(environment, symlinks=True)
    pip(environment, "wheel", "--no-deps", ROOT)
    [wheel] = environment.glob("sova_gateway-*.whl")
    pip(environment, "install", "--no-compile", "--constraint", ROOT / "requirements/dev.txt", wheel)
    return environment


@pytest.fixture(scope="module")
def from_git(tmp_path_factory, from_wheel):
    """Holds the last commit, and borrows the dependencies to save time."""
    require(ROOT / ".git", "clone the repository")
    environment = tmp_path_factory.mktemp("git")
    venv.create(environment, symlinks=True)
    pip(environment, "install", "--no-compile", "--no-deps", f"git+{ROOT.as_uri()}")
    for package in site_packages(from_wheel).iterdir():
        if not package.name.startswith("sova"):
            (site_packages(environment) / package.name).symlink_to(package)
    return environment


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
async def test_an_installed_sova_carries_a_stock_clients_call_to_a_stock_agent(source, request, stock, tmp_path):
    environment = request.getfixturevalue(source)
    sova = Sova(tmp_path, env={"PYTHONPATH": "", "SOVA_DATA": ""})
    sova.command = [environment / "bin/sova", "serve", stock.url, "--listen", str(sova.port), "--data", sova.data]
    with sova:
        wait_until(lambda: agents(sova) == {"stock-agent": "up"}, "the agent")
        for binding in ("JSONRPC", "GRPC"):
            async with client_1_0.connect(sova.agent_url("stock-agent"), binding, {}) as client:
                task = await client.send(
                    {"message_id": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hi"}]}
                )
            assert task.artifacts[0].parts[0].text == "hi"
        page = httpx.get(f"{sova.url}/console/pages/agents.js", trust_env=False)
        assert "export function agentsPage" in page.text
        call = [environment / "bin/sova", "call", "stock-agent", "hello", "--data", sova.data]
        assert subprocess.check_output(call, text=True) == "hello\n"
