"""The demo's processes. Each has a log in the demo's folder, and none outlives the demo."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from sova.background import Background
from sova.model import json
from sova.model.errors import SovaError

MAX_LINE = 1 << 24
LAST_LINES = 10


def free_ports(*names: str) -> dict[str, str]:
    with ExitStack() as stack:
        held = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: str(it.getsockname()[1]) for name, it in held.items()}


class Processes:
    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._folder, self._background = folder, Background()
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        # The user's own settings for Sova, and their collector and proxies, are not for this one.
        foreign = [it for it in os.environ if it.startswith(("SOVA_", "OTEL_")) or it.lower().endswith("_proxy")]
        self._environment = {name: it for name, it in os.environ.items() if name not in foreign} | dict(variables)

    def start(
        self, name: str, module: str, *arguments: str, niceness: int = 0, on_line: Callable[[Any], None] | None = None
    ) -> None:
        """`on_line` gets each line of JSON that it prints."""
        with self._log(name).open("wb") as log:
            self._running[name] = process = subprocess.Popen(
                [sys.executable, "-m", "sova.demo.child", str(niceness), module, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if on_line else log,
                stderr=log,
                cwd=self._folder,
                env=self._environment,
                process_group=0,  # Ctrl-C is for the demo alone.
            )
        if on_line:
            self._background.spawn(_read(process, on_line))

    def signal(self, name: str, number: int) -> None:
        self._running[name].send_signal(number)

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):
                pipe.close()

    def check(self, *names: str) -> None:
        """Raises SovaError if one of these, or else of all, has ended. It quotes the log, which is soon removed."""
        for name in names or self._running:
            if (process := self._running[name]).poll() is not None:
                log = self._log(name).read_text(errors="replace").splitlines()[-LAST_LINES:]
                raise SovaError("\n".join([f"the demo's {name} has stopped, with status {process.returncode}", *log]))

    async def close(self) -> None:
        """Nothing of theirs is kept, so they need no time to finish."""
        try:
            await self._background.close()
        finally:
            for name in list(self._running):
                self.kill(name)

    def _log(self, name: str) -> Path:
        return self._folder / f"{name}.log"


async def _read(process: subprocess.Popen[bytes], on_line: Callable[[Any], None]) -> None:
    lines = asyncio.StreamReader(MAX_LINE)
    protocol = asyncio.StreamReaderProtocol(lines)
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, process.stdout)
    try:
        while (line := await lines.readline()).endswith(b"\n"):
            on_line(json.decode_trusted(line))
    finally:
        pipe.close()
