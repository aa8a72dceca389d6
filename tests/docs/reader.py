"""Does what a page says, block by block, in one bash and a folder of its own.

A block whose first line is `# NAME.EXT` is saved as that file. Other blocks of shell and Python are run, but for those
that install. A `text` block is the output of the one before it, with `...` for anything. A command that serves is
given a terminal of its own, and the reader goes on once it listens.
"""

import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from tests.docs.pages import Block, blocks
from tests.peers.processes import PATIENCE, ROOT, free_port_pair

PORTS = ("8700", "8710", "9001")
"""Those that pages may name. Each is replaced by a free one."""
_FILE = re.compile(r"# ([\w/]+\.\w+)\n")
_INSTALLS = re.compile(r"^(pip install|make) ", re.MULTILINE)
_DEFAULT_ADDRESS = re.compile(r"^sova (serve|doctor)\b(?!.*--listen)", re.MULTILINE)
_IN_FOREGROUND = re.compile(r"^((?:sova serve|sova connect|nginx)[^&#\n]*)(#.*)?$", re.MULTILINE)
_IN_BACKGROUND = re.compile(r"&( \w+=\$!)?$", re.MULTILINE)
_LISTENS = re.compile(r"^(?:sova serve.* --listen 127\.0\.0\.1:|python \S+\.py )(\d+)", re.MULTILINE)


def matches(shown, output):
    """White space does not count, since tables are as wide as what is in them."""
    return bool(re.fullmatch(".*".join(map(re.escape, "".join(shown.split()).split("..."))), "".join(output.split())))


class Reader:
    def __init__(self, folder):
        self.folder, self._scratch = folder / "work", folder
        self.folder.mkdir()
        (self.folder / "examples").symlink_to(ROOT / "examples")
        self.stand_ins = {it: str(free_port_pair()) for it in PORTS}
        """Text in the page, and what takes its place."""
        kept = {"SOVA_SEARCH_MODEL", "SOVA_NAME_SERVER"}
        self.env = {name: it for name, it in os.environ.items() if name in kept or not name.startswith("SOVA_")}
        self.env |= {name: str(folder) for name in ("HOME", "TMPDIR")} | {"no_proxy": "*", "COLUMNS": "200"}
        self.env |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_DATA_HOME": f"{folder}/.local/share",
        }

    def follow(self, page):
        """Returns the number of outputs that it checked."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["bash"], cwd=self.folder, env=self.env, start_new_session=True, **pipes) as self._bash:
            try:
                return self._follow(list(blocks(self._local(page))))
            except AssertionError as error:
                logs = (f"--- {it.name}\n{it.read_text()[-1500:]}" for it in sorted(self._scratch.rglob("*.log")))
                error.add_note("\n".join(logs))
                raise
            finally:
                os.killpg(self._bash.pid, signal.SIGKILL)

    def _local(self, page):
        return re.sub("|".join(map(re.escape, self.stand_ins)), lambda it: self.stand_ins[it[0]], page)

    def _follow(self, steps):
        checked, unsettled = 0, False
        self._tell("trap 'failed=1' ERR; echo")
        for step, after in pairwise([*steps, Block("", "", 0)]):
            if named := _FILE.match(step.code):
                self._save(step, named[1])
                unsettled = True
            elif step.language in ("sh", "python") and not _INSTALLS.search(step.code):
                shown = after.code if after.language == "text" else None
                serves = self._run(step, shown, again=unsettled)
                checked, unsettled = checked + (shown is not None), serves or (unsettled and shown is None)
        return checked

    def _save(self, step, name):
        (draft := self._scratch / "draft").write_text(step.code)
        assert self._tell(f"mkdir -p {Path(name).parent} && mv {draft} {name}; echo $?") == "0"

    def _run(self, step, shown, *, again):
        """Returns whether it started a server.

        A person is slower than this, so the first check after a change is made `again` until Sova has caught up.
        """
        assert not re.search(r"\w\.example\b", step.code), f"line {step.line} names a host that has no stand-in"
        script, log = self._scratch / f"line-{step.line}.{step.language}", self._scratch / f"line-{step.line}.log"
        code, program = step.code, "python"
        if step.language == "sh":
            code = _DEFAULT_ADDRESS.sub(rf"\g<0> --listen 127.0.0.1:{self.stand_ins['8700']}", code)
            code, program = _IN_FOREGROUND.sub(r"\1 &", code), "source"
        script.write_text(code)
        serves, deadline = bool(_IN_BACKGROUND.search(code)), time.monotonic() + PATIENCE
        command = f"failed=; {program} {script} &> {log} < /dev/null; echo $failed"
        failed = self._tell(command)
        for port in _LISTENS.findall(code):
            self._wait_for(int(port), step)
        while failed or not (shown is None or matches(shown, log.read_text())):
            told = (
                f"line {step.line}:\n{code}\n{'failed, and ' if failed else ''}gave:\n{log.read_text()}\nnot:\n{shown}"
            )
            assert shown is not None and (again or serves) and time.monotonic() < deadline, told
            time.sleep(0.05 if serves else 0.3)
            failed = failed if serves else self._tell(command)
        return serves

    def _tell(self, command):
        print(command, file=self._bash.stdin, flush=True)
        assert select.select([self._bash.stdout], [], [], PATIENCE)[0], f"this did not end: {command}"
        return self._bash.stdout.readline().strip()

    def _wait_for(self, port, step):
        """For an answer. Sova listens before it serves."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
                connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                if connection.recv(1):
                    return
            time.sleep(0.05)
        raise AssertionError(f"what line {step.line} started does not answer")
