"""Completion, in real shells."""

import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.peers.processes import PATIENCE, require

SETUP = {
    "bash": (["--norc", "-i"], 'eval "$(sova --show-completion)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -u -D; eval "$(sova --show-completion)"'),
    "fish": (["--no-config", "-i"], "sova --show-completion | source"),
}


@pytest.fixture
def environment(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}


@pytest.mark.parametrize("shell", SETUP)
def test_tab_completes_a_command_an_option_and_a_file(shell, environment, tmp_path):
    program = require(Path(shutil.which(shell) or shell), f"install {shell}")
    (tmp_path / "my-settings.yaml").touch()
    options, setup = SETUP[shell]
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(["setsid", "--ctty", program, *options], env=environment, **streams) as process:

        def type_until(keys, awaited):
            os.write(keyboard, keys.encode())
            shown = b""
            while awaited.encode() not in shown:
                assert select.select([keyboard], [], [], PATIENCE)[0], shown
                shown += os.read(keyboard, 4096)

        try:
            type_until(f"{setup}; echo RE''ADY\n", "READY")
            # Ctrl-A goes to the start of the line, which is then printed and not run.
            type_until("sova doct\t--conf\tmy-s\t\x01printf '%s|' \n", "sova|doctor|--config|my-settings.yaml|")
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
