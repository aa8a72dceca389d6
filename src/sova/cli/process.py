"""A node as a process: its log, its greeting, signals, and reloading its config."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import uvloop
from msgspec.structs import replace

from sova.background import Background
from sova.cli.connect import Session
from sova.cli.output import show
from sova.cli.worker import SharedLog, Worker
from sova.config import Config, load
from sova.directory.agent import Agent
from sova.directory.settings import Source, names_file
from sova.home import Home
from sova.model.errors import ConfigError, SovaError
from sova.net.address import Address, AgentUrl, without_query
from sova.node import Node
from sova.telemetry import LogWriter

if TYPE_CHECKING:
    from sova.connector import Connector

T = TypeVar("T")
log = logging.getLogger(__name__)

WATCH_INTERVAL = 0.5
MAX_GREETED = 20
MAX_FILES = 1 << 20


def run(path: Path | None, listen: str | None, home: Home, agents: list[str], workers: int = 1) -> None:
    address = _parsed(Address.parse, listen, "--listen") if listen else None
    files = [it for it in agents if names_file(it)]
    sources = [_parsed(Source.parse, it, it) for it in files]
    urls = [_parsed(AgentUrl.parse, it, "an agent's URL") for it in agents if it not in files]

    def read_file() -> Config:
        config = load(path) if path else Config()
        return replace(config, listen=address) if address else config

    worker = Worker.inherited()
    if workers > 1 and worker is None:
        _supervise(read_file(), home, workers)
        return

    def complete(config: Config) -> Config:
        config = worker.fitted(config) if worker else config
        if sources or any(it.python for it in config.agents.values()):
            from sova.protocols.python.loading import with_hosted

            config = replace(config, agents=with_hosted(config.agents, sources))
        return config

    os.environ["SOVA_DATA"] = str(home.path)  # It is how a hosted agent's client finds this node.
    version = _version(path)
    config = complete(read_file())
    with _as_daemon(worker) as writer:
        node = worker.node(config, home, urls, writer) if worker else Node(config, home, urls, log_writer=writer)
        _run_to_end(_serve(node, _Reloader(path, version, read_file, complete), worker))


def _supervise(config: Config, home: Home, workers: int) -> None:
    from sova.cli.supervisor import Supervisor

    supervisor = Supervisor(config, home, workers)

    async def supervise() -> None:
        await supervisor.run(_stop_signals())

    with _as_daemon():
        asyncio.run(supervise())


def run_connector(connector: "Connector") -> None:
    with _as_daemon():
        _run_to_end(_stay_connected(connector))


@contextmanager
def _as_daemon(worker: Worker | None = None) -> Iterator[LogWriter]:
    _raise_file_limit()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its library writes lines that are not JSON.
    stream = open(sys.stderr.fileno(), "wb", buffering=0, closefd=False)  # noqa: SIM115
    writer = LogWriter(SharedLog(stream, worker.number) if worker else stream)
    logging.basicConfig(handlers=[writer], level=logging.WARNING, format="%(message)s", force=True)
    logging.captureWarnings(True)
    logging.getLogger("sova").setLevel(logging.INFO)
    try:
        yield writer
    finally:
        writer.close()


def _run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """asyncio lets these two out of any task, such as one that a hosted agent starts. Its awaiter gets them too."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        task = runner.get_loop().create_task(work)
        while not task.done():
            with suppress(SystemExit, KeyboardInterrupt):  # Ctrl-C itself comes as a signal.
                runner.get_loop().run_until_complete(task)
        task.result()


def _parsed(parse: Callable[[str], T], text: str, name: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None


def _raise_file_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for soft in (MAX_FILES, hard, 10_240):  # The last is the most that macOS may allow.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            return


def _version(path: Path | None) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path else None
    return None


class _Reloader:
    def __init__(
        self, path: Path | None, version: bytes | None, read: Callable[[], Config], complete: Callable[[Config], Config]
    ) -> None:
        """A long file takes seconds to `read`, so that runs on a thread. To `complete` it imports hosted agents."""
        self._path, self._read, self._complete = path, read, complete
        self._loaded = self._seen = version
        self._lock = asyncio.Lock()

    async def check(self, node: Node) -> None:
        """Waits for the file to stay the same for a moment, so that a half-saved one is not taken."""
        seen, self._seen = self._seen, _version(self._path)
        if self._seen == seen != self._loaded and seen:
            await self.reload(node)

    async def reload(self, node: Node) -> None:
        async with self._lock:
            self._loaded = _version(self._path)
            try:
                await node.reload(self._complete(await asyncio.to_thread(self._read)))
            except SovaError as error:
                log.error("the config was not reloaded: %s", error)
            else:
                log.info("the config was reloaded")


def _stop_signals() -> asyncio.Queue[int]:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    return signals


async def _stay_connected(connector: "Connector") -> None:
    """The first signal lets a function finish its work, and a second stops at once."""
    signals, chores = _stop_signals(), Background()

    async def work() -> None:
        async with connector:
            gc.freeze()  # Or each full pass of the collector holds up calls to look at all that has been loaded.
            await connector.connected()
            show(f"Dialled in. The agent is at {connector.url}/agents/{connector.name}")
            await connector.run()

    async def stop() -> None:
        while True:
            await signals.get()
            working.cancel()

    working = asyncio.ensure_future(work())
    chores.spawn(stop())
    await asyncio.wait([working])
    await chores.close()
    if not working.cancelled():
        working.result()


async def _serve(node: Node, reloader: _Reloader, worker: Worker | None) -> None:
    loop, chores, signals = asyncio.get_running_loop(), Background(), _stop_signals()
    loop.add_signal_handler(signal.SIGHUP, lambda: None)  # The config is being read anyway.
    async with node:
        loop.add_signal_handler(signal.SIGHUP, lambda: chores.spawn(reloader.reload(node)))
        chores.repeat(lambda: reloader.check(node), every=WATCH_INTERVAL)
        if worker is None or worker.is_first:
            _greet(node)
        gc.collect(1)
        gc.freeze()  # What has been loaded lives for good, so the collector need not look at it again.

        signalled = chores.spawn(signals.get())
        causes = [signalled, *([chores.spawn(worker.dismissed())] if worker else [])]
        await asyncio.wait(causes, return_when=asyncio.FIRST_COMPLETED)
        awaited = 1 if signalled.done() else 2

        async def told_again() -> None:
            for _ in range(awaited):
                await signals.get()

        log.info("draining for up to %g seconds; a second signal stops at once", node.config.drain)
        await chores.close()
        await asyncio.wait(
            [chores.spawn(node.drain()), chores.spawn(told_again())], return_when=asyncio.FIRST_COMPLETED
        )
        await chores.close()


def _unfit_for_hello(agent: Agent) -> tuple[bool, bool]:
    skills = agent.description.skills if agent.description else ()
    return agent.availability != "up", any(it.input_schema for it in skills)


def _greet(node: Node) -> None:
    site, directory = node.site, node.directory
    base = (site.public_url or node.url).rstrip("/")

    def describe(agent: Agent) -> str:
        silent = agent.settings.replicas and agent.availability not in ("up", "asleep")
        remark = agent.version_problem or ("not answering yet; it will be picked up" if silent else "")
        where = f"{base}/agents/{agent.name}" if agent.pool.replicas else "(only listed)"
        return f"  {agent.name}  {where}" + (f"  ({remark})" if remark else "")

    lines = [f"Sova is listening on {node.url}" + (f", and for gRPC on {site.grpc}" if site.grpc else "")]
    agents = list(islice(directory, MAX_GREETED + 1))
    lines += map(describe, agents[:MAX_GREETED])
    if len(agents) > MAX_GREETED:
        lines.append("  and more, which `sova agents` lists")
    lines += (
        f"  {without_query(it.settings.replicas[0])} is not answering yet; it will be picked up"
        for it in directory.configured.unnamed
    )
    command = Session(data=None if node.home.path == Home().path else node.home.path).command
    first = min((it for it in agents if it.pool.replicas), key=_unfit_for_hello, default=None)
    lines.append(f"Try: {command('call', first.name, 'hello')}" if first else f"Add an agent: {command('add', 'URL')}")
    if site.tls and site.tls.client_ca:
        lines.append("Clients need a certificate. Give yours with --cert and --cert-key.")
    if site.tls and site.tls.trust_domains and site.grpc:
        lines.append("Every gRPC client needs a certificate.")
    if site.gate.anonymous:
        lines.append("Anyone who can reach Sova may call without a key, as one shared owner.")
    elif site.gate.first_try:
        lines.append(f"Clients on this machine need no key until you issue one: {command('keys', 'create', 'NAME')}")
    else:
        lines.append(f"Clients need a key. Issue one with: {command('keys', 'create', 'NAME')}")
    show("\n".join(lines))

    resume = directory.roster.on_join

    def announce(agent: Agent) -> None:
        resume(agent)
        with suppress(OSError):
            show(describe(agent))

    directory.roster.on_join = announce
