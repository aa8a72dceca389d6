"""`--workers`: holds the port and the data folder, and keeps that many nodes running on them.

Each worker is this same command again, as a process of its own. It drains when its lifeline closes, which is how
it is stopped, and why none outlives a supervisor that was killed. Nothing is said by a first signal, because a
terminal or systemd sends one to the workers too, and they would take the two for an order to stop at once.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress

import msgspec

from sova.background import Background
from sova.cli.worker import VARIABLE, Worker, check_shareable
from sova.config import Config
from sova.home import Home
from sova.model.errors import ConfigError
from sova.net.address import Address
from sova.net.server import bind, local_url
from sova.security.vault import kept_secret, secret_at

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 10.0
"""Seconds before a worker is started again. They double while it keeps ending soon after its start."""
STEADY = 30.0


class Supervisor:
    def __init__(self, config: Config, home: Home, count: int) -> None:
        check_shareable(config)
        self._config, self._home, self._count = config, home, count
        self._processes: set[asyncio.subprocess.Process] = set()
        self._serving: set[asyncio.subprocess.Process] = set()
        self._lifelines: set[socket.socket] = set()
        self._started, self._stopping = asyncio.Event(), asyncio.Event()
        self._stale = False
        """Whether SIGHUP came while a worker was starting."""

    async def run(self, signals: asyncio.Queue[int]) -> None:
        config, home, chores = self._config, self._home, Background()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload)
        with home.lock(), ExitStack() as self._open:
            self._listener = self._open.enter_context(bind(config.listen))
            self._grpc = _free(config.grpc_address)
            self._inboxes = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in range(self._count)]
            secret_at(home.secret)  # Made here, or workers would each make their own.
            kept_secret(home.admin_key)
            url = local_url(Address(config.listen.host, self._listener.getsockname()[1]), config.tls)
            self._open.enter_context(home.serving(url, config.tls.certificate() if config.tls else None))
            chores.spawn(self._obey(signals))
            try:
                await asyncio.gather(*map(self._keep, range(1, self._count + 1)))
            finally:
                await chores.close()

    async def _obey(self, signals: asyncio.Queue[int]) -> None:
        await signals.get()
        self._stop()
        await signals.get()
        for number in (signal.SIGTERM, signal.SIGINT):  # Two of a kind could arrive as one.
            _signal(self._processes, number)

    def _stop(self) -> None:
        self._stopping.set()
        self._started.set()
        self._open.close()  # Or the kernel would go on taking connections that nobody accepts.
        for lifeline in self._lifelines:
            with suppress(OSError):
                lifeline.shutdown(socket.SHUT_WR)

    def _reload(self) -> None:
        """It would kill one that is still starting, which is told once it serves."""
        _signal(self._serving, signal.SIGHUP)
        self._stale = self._serving != self._processes

    async def _keep(self, number: int) -> None:
        """The first starts alone, so that whatever keeps a node from starting is said once, and ends the command."""
        if number > 1:
            await self._started.wait()
        pause = FIRST_PAUSE
        while not self._stopping.is_set():
            began = time.monotonic()
            ending = await self._run_one(number)
            if not self._started.is_set():
                raise ConfigError(f"the first worker could not start: it {ending}")
            if self._stopping.is_set():
                return
            pause = FIRST_PAUSE if time.monotonic() - began > STEADY else min(pause * 2, LONGEST_PAUSE)
            log.error("worker %d %s; another starts in %g seconds", number, ending, pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)

    async def _run_one(self, number: int) -> str:
        """Returns how it ended."""
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self._lifelines.add(ours)
                try:
                    process = await self._spawn(number, theirs)
                    theirs.close()
                    status = await self._watch(process, ours)
                finally:
                    self._lifelines.remove(ours)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    async def _spawn(self, number: int, lifeline: socket.socket) -> asyncio.subprocess.Process:
        worker = Worker(
            number,
            not self._started.is_set(),
            self._config.store,
            str(self._config.listen),
            self._grpc,
            bool(self._config.tls),
            self._listener.fileno(),
            lifeline.fileno(),
            self._inboxes[number - 1][0].fileno(),
            [it.fileno() for _, it in self._inboxes],
        )
        environment = os.environ | {VARIABLE: msgspec.json.encode(worker).decode()}
        return await asyncio.create_subprocess_exec(
            sys.executable, *sys.orig_argv[1:], env=environment, pass_fds=worker.descriptors
        )

    async def _watch(self, process: asyncio.subprocess.Process, lifeline: socket.socket) -> int:
        self._processes.add(process)
        try:
            lifeline.setblocking(False)
            if await asyncio.get_running_loop().sock_recv(lifeline, 1):
                self._serving.add(process)
                self._started.set()
                if self._stale:
                    _signal({process}, signal.SIGHUP)
                    self._stale = self._serving != self._processes
            return await process.wait()
        finally:
            self._processes.remove(process)
            self._serving.discard(process)


def _signal(processes: set[asyncio.subprocess.Process], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            process.send_signal(number)


def _free(address: Address | None) -> str:
    """gRPC cannot be handed a socket, so the workers share its port. They would share it with a stranger too."""
    if address is None:
        return "false"
    try:
        with bind(address) as taken:
            return str(Address(address.host, taken.getsockname()[1]))
    except ConfigError:
        raise ConfigError(
            f"cannot listen for gRPC on {address}; free the port, or set `grpc` to another address or to false"
        ) from None
