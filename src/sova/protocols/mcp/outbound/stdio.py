"""A server that Sova starts, and speaks to on its standard input and output."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import cast

from sova.background import Background
from sova.directory.settings import AgentSettings
from sova.infrastructure.compute.child import environment
from sova.model import errors, json
from sova.model.json import Object
from sova.protocols.mcp.outbound.inbox import Call
from sova.protocols.mcp.outbound.link import MAX_MESSAGE_BYTES
from sova.protocols.mcp.outbound.session import Session
from sova.protocols.upstream import read_object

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

    async def start(self) -> None:
        settings = self._settings
        assert settings.command is not None
        env = environment(settings.env)
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *settings.command, env=env, cwd=settings.cwd and str(settings.cwd), start_new_session=True
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "its `env` cannot be used"
            raise errors.Unreachable(f"its `command` cannot be started: {cause.lower()}") from None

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
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line, self._line_bytes = b"".join((*self._line, end)), [], 0
            self._on_line(line)
        if rest and not self.ended:
            self._line.append(rest)
            self._line_bytes += len(rest)
            if self._line_bytes > MAX_MESSAGE_BYTES:
                self._break(f"the server sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB")

    def _on_line(self, line: bytes) -> None:
        """Many servers print other things too. But a call would wait in vain for a response that cannot be read."""
        try:
            message = read_object(line)
        except errors.InvalidAgentResponse as error:
            if line.startswith(b"{") and b'"jsonrpc"' in line:
                self._break(str(error))
        else:
            if "jsonrpc" in message:
                self._receive(message)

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
