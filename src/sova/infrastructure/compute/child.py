"""A command that runs under a warden, which this Sova or an earlier one started."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from sova.infrastructure.compute import warden

INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")


def environment(given: Mapping[str, str]) -> dict[str, str]:
    """For a command. Of Sova's own, which holds its secrets, it has only what any program expects."""
    return {name: os.environ[name] for name in INHERITED if name in os.environ} | dict(given)


class Child:
    def __init__(self, connection: socket.socket, process: subprocess.Popen[bytes] | None = None) -> None:
        self.ending = ""
        """How the command ended, once it has."""
        self.on_end: Callable[[], object] = lambda: None
        self._connection, self._process = connection, process
        self._gone = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(connection, self._read)

    @classmethod
    def start(
        cls,
        name: str,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | None,
        log: Path,
        grace: float,
        orphan: float,
    ) -> Self:
        """`name` finds it again, so it must be hard to guess and never used twice. Raises OSError."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(_address(name))
            listener.listen()
            arguments = map(str, (warden.__file__, listener.fileno(), log, float(grace), float(orphan), *command))
            with _connect(name) as connection:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=environment(env),
                    cwd=cwd,
                    pass_fds=[listener.fileno()],
                    start_new_session=True,  # Ctrl-C is for Sova, which then drains.
                )
                return cls(connection.dup(), process)

    @classmethod
    def find(cls, name: str) -> Self | None:
        with suppress(OSError), _connect(name) as connection:
            return cls(connection.dup()) if warden.is_own(connection) else None
        return None

    def _read(self) -> None:
        try:
            said = self._connection.recv(1024)
        except BlockingIOError:
            return
        except OSError:
            said = b""
        self.ending = self.ending or said.decode(errors="replace").strip() or "its process was killed"
        if not said:
            self.leave()
        self.on_end()

    async def stop(self) -> None:
        """Returns once its whole group has gone."""
        with suppress(OSError):
            self._connection.send(b".")
        await self._gone.wait()
        if self._process is not None:
            await asyncio.to_thread(self._process.wait)

    def leave(self) -> None:
        """It runs on for its orphan time, within which `find` takes it back."""
        if not self._gone.is_set():
            self._gone.set()
            self._loop.remove_reader(self._connection)
            self._connection.close()


def _address(name: str) -> str:
    return f"\0sova-{name}"


def _connect(name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    try:
        connection.connect(_address(name))
    except OSError:
        connection.close()
        raise
    return connection
