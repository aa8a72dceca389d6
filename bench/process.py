"""A server as a child process: start it, see it ready, and be sure that it ends."""

import asyncio
import os
import random
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Self

import psutil

from bench import Failure
from bench.callers import Address
from bench.connection import HOST, Disconnected, fetch
from bench.usage import tree

# Below the ports that the kernel gives to outgoing connections, so none takes a restarting server's.
PORTS = range(20_000, 30_000)
START_SECONDS = 60
POLL_SECONDS = 0.01  # The error in a measured start-up time.


def free_port() -> int:
    """A free port whose successor, where Sova serves gRPC, is free too."""
    for port in random.sample(PORTS[::2], 100):
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind((HOST, port))
            second.bind((HOST, port + 1))
            return port
    raise Failure(f"found no two free ports from {PORTS.start} to {PORTS.stop}")


class Server:
    """Runs inside `async with`. Entering again restarts it with the same port and data."""

    _child: subprocess.Popen[bytes]
    ready_seconds: float  # From exec to the first 200 from /readyz.

    def __init__(self, command: list[object], *, port: int, log: Path) -> None:
        self._command = [str(word) for word in command]
        self._log = log
        self._doomed: list[psutil.Process] = []
        self.address = Address(port)

    @property
    def pid(self) -> int:
        return self._child.pid

    async def __aenter__(self) -> Self:
        # The user's own settings for Sova, and their proxies, must not reach what is measured.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("SOVA_") and not name.lower().endswith("_proxy")
        }
        began = perf_counter()
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=Path(__file__).parent.parent,  # Where `-m bench.upstream` is found.
                env=environment,
            )
        try:
            await self._await_ready()
        except BaseException:
            self._kill()
            raise
        self.ready_seconds = perf_counter() - began
        # Children cannot be found once their parent has gone. Looking for them in `stop` would pause the
        # load for long enough that the signal met an idle server.
        self._doomed = tree(self.pid)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._kill()

    async def stop(self, signal: int, *, within: float) -> None:
        """Send the signal and wait for the process to end."""
        self._child.send_signal(signal)
        try:
            await asyncio.to_thread(self._child.wait, within)
        except subprocess.TimeoutExpired:
            raise self._failure(f"was still running {within:.0f} s after signal {signal}") from None

    async def _await_ready(self) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                while self._child.poll() is None:
                    with suppress(Disconnected):
                        if (await fetch(self.address.port, "GET", "/readyz")).status == 200:
                            return
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise self._failure(f"was not ready after {START_SECONDS} s") from None
        raise self._failure(f"exited with status {self._child.returncode}")

    def _kill(self) -> None:
        if self._child.poll() is None:
            self._doomed += tree(self.pid)
        while self._doomed:
            with suppress(psutil.NoSuchProcess):
                self._doomed.pop(0).kill()  # Parents first, so that none starts a replacement.
        self._child.wait()

    def _failure(self, problem: str) -> Failure:
        last_lines = "\n".join(self._log.read_text(errors="replace").splitlines()[-10:])
        return Failure(f"{self._log.stem} {problem}. Its log ends:\n{last_lines}")
