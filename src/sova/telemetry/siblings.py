"""The metrics of all the workers on a port, whichever of them a scrape reaches.

Each has an inbox that the others inherit. To ask, a worker puts one end of a new connection in it, and reads the
answer from the other end. There is no address that another process could reach, and no need of the store.
"""

import asyncio
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

PATIENCE = 2.0
"""Seconds. A worker that takes longer is left out, and `sova_worker_up` says so."""


class _Family(msgspec.Struct, array_like=True):
    name: str
    meaning: str
    kind: str
    samples: list[tuple[str, dict[str, str], float]]


class Siblings:
    def __init__(self, inbox: int, inboxes: Sequence[int]) -> None:
        self._inbox, *self._inboxes = (socket.socket(fileno=it) for it in (inbox, *inboxes))
        for it in (self._inbox, *self._inboxes):
            it.setblocking(False)

    async def answer(self, collect: Callable[[], Iterable[Metric]]) -> None:
        """Runs until it is cancelled."""
        loop, asked = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._inbox, asked.set)
        try:
            while await asked.wait():
                asked.clear()
                with suppress(OSError):  # Among them TimeoutError, and that the asker has given up.
                    for descriptor in socket.recv_fds(self._inbox, 1, 1)[1]:
                        await _send(socket.socket(fileno=descriptor), collect())
        finally:
            loop.remove_reader(self._inbox)

    async def gather(self) -> list[Metric]:
        """Each sample has the label `worker`. They are not added up, or one's restart would lower every counter."""
        up = GaugeMetricFamily("sova_worker_up", "Whether the worker answered this scrape.", labels=["worker"])
        merged: dict[str, Metric] = {up.name: up}
        for number, families in enumerate(await asyncio.gather(*map(_ask, self._inboxes)), 1):
            up.add_metric([str(number)], bool(families))
            for it in families:
                family = merged.setdefault(it.name, Metric(it.name, it.meaning, it.kind))
                for name, labels, value in it.samples:
                    family.add_sample(name, labels | {"worker": str(number)}, value)
        return list(merged.values())


async def _ask(inbox: socket.socket) -> list[_Family]:
    with suppress(OSError, msgspec.DecodeError):
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(inbox, [b"?"], [theirs.fileno()])
            ours.setblocking(False)
            answer = bytearray()
            async with asyncio.timeout(PATIENCE):
                while data := await asyncio.get_running_loop().sock_recv(ours, 2**20):
                    answer += data
            return msgspec.msgpack.decode(answer, type=list[_Family])
    return []


async def _send(asker: socket.socket, metrics: Iterable[Metric]) -> None:
    with asker:
        asker.setblocking(False)
        asker.set_inheritable(False)
        families = [
            _Family(it.name, it.documentation, it.type, [(s.name, s.labels, float(s.value)) for s in it.samples])
            for it in metrics
        ]
        async with asyncio.timeout(PATIENCE):
            await asyncio.get_running_loop().sock_sendall(asker, msgspec.msgpack.encode(families))
