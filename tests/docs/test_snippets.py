"""The Python in the topic pages runs against a real Sova.

That of python.md, topics.md, systems.md and formats.md is run beside those features' tests. That of anp.md and mqtt.md
needs a published DID or a broker, and is only compiled.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, ROOT, blocks
from tests.peers.processes import PATIENCE, Sova, require, wait_until

AGENTS = '''
import sova


@sova.agent
def translator(text: str) -> str:
    return text.upper()


@sova.agent
def imaging(text: str, scan: sova.File) -> str:
    """Reads a CT scan."""
    return scan.content.decode()
'''


@pytest.fixture(scope="module")
def sova(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("snippets")).joinpath("agents.py").write_text(AGENTS)
    (folder / "scan.dcm").write_text("clear")
    agents = {it: {"python": f"{folder}/agents.py:{it}"} for it in ("translator", "imaging")}
    agents["imaging"]["facts"] = {"resources": {"gpu": 1}}
    with Sova(folder, {"agents": agents}) as node:
        yield node


def started(sova, page, then="", python=sys.executable):
    """A page may take `sova` and a key for granted, and may `await` where it likes."""
    code = next(it.code for it in blocks(PAGES[ROOT / f"docs/{page}.md"]) if it.language == "python")
    code = f"{code.replace('http://127.0.0.1:8700', sova.url)}\n{then}"
    if "await " in code:
        code = f"async def main():\n{textwrap.indent(code, '    ')}\nimport asyncio; asyncio.run(main())"
    given = f"key = KEY = {sova.admin_key!r}\n" + "import sova\n" * ("sova." in code)
    (script := sova.folder.parent / f"{page}_page.py").write_text(given + code)
    return subprocess.Popen([python, script], **beside(sova))


def beside(sova):
    env = {name: it for name, it in os.environ.items() if name not in ("SOVA_URL", "SOVA_KEY")}
    env |= {"SOVA_DATA": str(sova.data), "XDG_DATA_HOME": str(sova.folder), "no_proxy": "*"}
    return {"cwd": sova.folder.parent, "env": env, "stdout": subprocess.PIPE, "text": True}


def output_of(process):
    with process:
        output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0
    return output.strip()


def command(sova, *words):
    program = Path(sys.executable).with_name("sova")
    return subprocess.run([program, *words], timeout=PATIENCE, **beside(sova))


@pytest.mark.parametrize(
    ("page", "then", "printed"),
    [("openai", "print(answer.choices[0].message.content[:5])", "HELLO"), ("files", "print(result.text)", "clear")],
)
def test_a_client_gets_its_answer(sova, page, then, printed):
    assert output_of(started(sova, page, then)) == printed


@pytest.mark.parametrize(("page", "then"), [("acp", "print(run.output[0])"), ("aconp", "")])
def test_a_client_with_an_environment_of_its_own_gets_its_answer(sova, page, then):
    python = require(ROOT / ".venv-acp/bin/python", "`make test` installs it")
    assert output_of(started(sova, page, then, python)) == "HELLO"


def test_an_exported_directory_is_searched(sova):
    assert command(sova, "directory", "export", "agents.json", "--config", sova.config_file).returncode == 0
    assert output_of(started(sova, "directory")).startswith("imaging ")


def test_a_function_dials_in(sova):
    with started(sova, "dial-in") as connector:
        try:
            call = ("call", "thermometer", "hall")
            assert wait_until(lambda: command(sova, *call).stdout, "it to dial in").strip() == "21.5"
        finally:
            connector.kill()
