"""Sova installed outside the checkout."""

import subprocess
import sys
import sysconfig
import uuid
import venv
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement

from tests.interop import client_1_0
from tests.operations.calls import agents
from tests.peers.processes import ROOT, Sova, require, wait_until


def needed(distribution, extras, found):
    """By name, with the extras that are asked of each. The pinned versions must be ones that Sova allows."""
    for it in map(Requirement, distribution.requires or ()):
        if not it.marker or any(it.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            other = metadata.distribution(it.name)
            assert it.specifier.contains(other.version, prereleases=True), it
            if other.name not in found or not it.extras <= found[other.name]:
                found[other.name] = found.get(other.name, set()) | it.extras
                needed(other, it.extras, found)
    return found


def install(environment, source):
    """Beside only what it asks for, so that a dependency which it fails to declare is missed.

    Those are linked from this environment, which takes a fraction of the time that installing them would.
    """
    venv.create(environment, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", source], check=True, cwd=environment)
    [wheel] = environment.glob("sova_gateway-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "-I", "--target", site, wheel], check=True)
    [sova] = metadata.distributions(path=[str(site)])
    for other in map(metadata.distribution, needed(sova, (), {})):
        for top in {line.split(",")[0].split("/")[0] for line in other.read_text("RECORD").splitlines()}:
            if not (site / top).exists():
                (site / top).symlink_to(other.locate_file(top))
    return [environment / "bin/python", site / "bin/sova"]


@pytest.mark.parametrize("source", [ROOT, f"git+{ROOT.as_uri()}"], ids=["the checkout", "the last commit"])
async def test_an_installed_sova_carries_a_stock_clients_call_to_a_stock_agent(source, stock, tmp_path):
    require(ROOT / ".git", "clone the repository")
    program = install(tmp_path / "environment", source)
    sova = Sova(tmp_path, env={"PYTHONPATH": "", "SOVA_DATA": ""})
    sova.command = [*program, "serve", stock.url, "--listen", str(sova.port), "--data", sova.data]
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
        call = [*program, "call", "stock-agent", "hello", "--data", sova.data]
        assert subprocess.check_output(call, text=True) == "hello\n"
