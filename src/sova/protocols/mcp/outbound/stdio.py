"""A server that Sova starts, and speaks to on its standard input and output."""

import asyncio
import fcntl
import os
import signal
import sys
from contextlib import suppress
from typing import cast

from sova.background import Background
from sova.directory.settings import AgentSettings
from sova.infrastructure.compute.child import environment
from sova.model import errors, json
from sova.model.json import Object
from sova.protocols.mcp.outbound.inbox import Call
from sova.protocols.mcp.outbound.link import MARK, MAX_MESSAGE_BYTES, messages_among
from sova.protocols.mcp.outbound.session import Session

STOP_PATIENCE = 1.0
"""Seconds between closing its input, SIGTERM and SIGKILL."""
MAX_LAST_WORDS = 2_000


class StdioSession(Session, asyncio.SubprocessProtocol):
    def __init__(self, settings: AgentSettings, background: Background) -> None:
        super().__init__(background)
        self._settings = settings
        self._process: asyncio.SubprocessTransport | None = None
        self._exited = asyncio.Event()
        self._line: list[bytes] = []
        self._line_bytes = 0
        self._complaints = b""
        self._lifeline: list[int] = []

    async def start(self) -> None:
        settings = self._settings
        assert settings.command is not None
        env = environment(settings.env)
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *settings.command, env=env, cwd=settings.cwd and str(settings.cwd), start_new_session=True
            )
            self._tie(process.get_pid())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "its `env` cannot be used"
            raise errors.Unreachable(f"its `command` cannot be started: {cause.lower()}") from None

    def _tie(self, group: int) -> None:
        """Has Linux terminate the group if Sova is killed: a busy or hung program does not see its input close.

        Only Sova holds this pipe. Whichever end closes first, the other raises its signal for I/O.
        """
        if sys.platform == "linux":
            self._lifeline += os.pipe()
            with suppress(ProcessLookupError):
                for end in self._lifeline:
                    fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGTERM)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    @property
    def last_words(self) -> str:
        """The end of its standard error. Once it has had a call, that may hold a payload."""
        return self._complaints.decode(errors="replace").strip()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._complaints = (self._complaints + data)[-MAX_LAST_WORDS:]
            return
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            lines, self._line, self._line_bytes = b"".join((*self._line, lines)), [], 0
            if MARK in lines:  # A flood of noise must not hold up the whole node.
                self._on_lines(lines)
        if rest and not self.ended:
            self._line.append(rest)
            self._line_bytes += len(rest)
            if self._line_bytes > MAX_MESSAGE_BYTES:
                self._break(f"the server sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB")

    def _on_lines(self, lines: bytes) -> None:
        try:
            for message in messages_among(lines.split(b"\n")):
                self._receive(message)
        except errors.InvalidAgentResponse as error:
            self._break(str(error))

    def _break(self, problem: str) -> None:
        self._end(errors.InvalidAgentResponse(problem))
        self._signal(signal.SIGKILL)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end(errors.OutcomeUnknown("the server's process ended"))

    def process_exited(self) -> None:
        self._signal(signal.SIGKILL)  # What it has started goes with it, and lets go of its output.
        self._exited.set()

    def _send(self, message: Object, call: Call) -> None:
        self._write(message)

    async def tell(self, message: Object) -> None:
        if self.ended:
            raise errors.Unreachable("the server's process ended")
        self._write(message)

    def _write(self, message: Object) -> None:
        if self._input.is_closing():
            raise errors.Unreachable("the server's process has closed its input")
        if self._input.get_write_buffer_size() > MAX_MESSAGE_BYTES:
            raise errors.Overloaded("the server is not reading its input; try again later")
        self._input.write(json.encode(message) + b"\n")

    @property
    def _input(self) -> asyncio.WriteTransport:
        assert self._process is not None
        return cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def _signal(self, number: signal.Signals) -> None:
        if self._process is not None and not self._exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.get_pid(), number)

    async def close(self) -> None:
        await super().close()
        if self._process is None:
            return
        try:
            self._input.close()
            for number in (signal.SIGTERM, signal.SIGKILL, None):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._exited.wait(), STOP_PATIENCE)
                if number is not None:
                    self._signal(number)
        finally:
            self._signal(signal.SIGKILL)
            self._process.close()
            while self._lifeline:
                os.close(self._lifeline.pop())
