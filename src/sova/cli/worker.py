"""A node that runs under the supervisor of `--workers`, and what it is handed."""

import asyncio
import logging
import os
import select
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import BinaryIO, Self

import msgspec
from msgspec.structs import replace

from sova.config import Config, GrpcListen
from sova.home import Home
from sova.infrastructure.machine import memory_size
from sova.model.errors import ConfigError
from sova.model.settings import Size
from sova.net.address import Address, HttpUrl
from sova.node import Node
from sova.telemetry import LogWriter
from sova.telemetry.siblings import Siblings

log = logging.getLogger(__name__)

VARIABLE = "SOVA_WORKER"


def check_shareable(config: Config) -> None:
    if not config.store:
        raise ConfigError(
            "--workers needs PostgreSQL, since SQLite serves one process; name a database in `store`, "
            "and bring this store there with `sova store move`"
        )
    for key, listens in {"coap": config.coap, "slim.listen": config.slim and config.slim.listen}.items():
        if listens:
            raise ConfigError(
                f"workers cannot share the port of `{key}`; give that setting to a node of its own, "
                "with the same `store` and no --workers"
            )


class Worker(msgspec.Struct):
    """It comes in the environment."""

    number: int
    is_first: bool
    """It starts alone, and greets."""
    store: str
    listen: str
    grpc: str
    has_tls: bool
    listener: int
    """A descriptor, as are the rest."""
    lifeline: int
    """The worker sends a byte once it serves. The supervisor's end closes when it stops or dies."""
    inbox: int
    inboxes: list[int]
    """Through which each worker, in order, is asked for its metrics."""

    @classmethod
    def inherited(cls) -> Self | None:
        """The programs that a node starts get neither the variable nor the descriptors."""
        if not (text := os.environ.pop(VARIABLE, "")):
            return None
        worker = msgspec.json.decode(text, type=cls)
        for descriptor in worker.descriptors:
            os.set_inheritable(descriptor, False)
        return worker

    @property
    def descriptors(self) -> list[int]:
        return [self.listener, self.lifeline, self.inbox, *self.inboxes]

    def fitted(self, config: Config) -> Config:
        """One that is restarted after the file has changed must still be of the same cluster, on the same ports."""
        if (config.store, str(config.listen)) != (self.store, self.listen):
            log.warning("a change to store or listen takes effect at the next start of the whole command")
        if bool(config.tls) != self.has_tls:
            raise ConfigError("workers on one port must agree on `tls`; restart the whole command to change it")
        config = replace(config, store=self.store, listen=Address.parse(self.listen), grpc=GrpcListen.parse(self.grpc))
        check_shareable(config)
        return replace(config, memory=config.memory or Size(memory_size() // 2 // len(self.inboxes)))

    def node(self, config: Config, home: Home, urls: Sequence[HttpUrl], writer: LogWriter) -> Node:
        listener, siblings = socket.socket(fileno=self.listener), Siblings(self.inbox, self.inboxes)
        return Node(config, _SharedHome(home.path), urls, log_writer=writer, listener=listener, siblings=siblings)

    async def dismissed(self) -> None:
        """Tells the supervisor that this one serves, and returns when it is to drain."""
        with socket.socket(fileno=self.lifeline) as lifeline, suppress(OSError):
            lifeline.setblocking(False)
            lifeline.send(b"!")
            await asyncio.get_running_loop().sock_recv(lifeline, 1)


class _SharedHome(Home):
    """The supervisor holds its locks."""

    def lock(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def serving(self, url: str, certificate: bytes | None) -> Iterator[None]:
        yield


class SharedLog:
    """Names the worker in each line, and writes whole lines in amounts that a pipe never mixes with another's."""

    def __init__(self, stream: BinaryIO, number: int) -> None:
        self._stream, self._start = stream, b'{"worker":%d,' % number

    def write(self, lines: bytes) -> None:
        batch = b""
        for line in lines.splitlines(keepends=True):
            named = self._start + line[1:]
            if batch and len(batch) + len(named) > select.PIPE_BUF:
                self._stream.write(batch)
                batch = b""
            batch += named
        self._stream.write(batch)

    def flush(self) -> None:
        self._stream.flush()
