"""Every metric, as a node that has just started registers it."""

import asyncio
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from prometheus_client.core import Metric

from docs.generate.markdown import codes, table
from sova.config import Config
from sova.home import Home
from sova.node import Node
from sova.telemetry.siblings import Siblings

_INTRO = """\
`GET /metrics` serves these in Prometheus's text format, beside the client library's own `process_*`.
[Monitoring](../monitoring.md) has the alerts and the dashboard."""


def page() -> Iterator[str]:
    families = sorted((it for it in asyncio.run(_collect()) if it.name.startswith("sova_")), key=lambda it: it.name)
    yield from ("# Metrics", _INTRO)
    yield table(("Metric", "Type", "Labels", "Meaning"), map(_row, families))


async def _collect() -> list[Metric]:
    config = Config.read({"listen": "127.0.0.1:0", "grpc": False, "search": {"model": "none"}})
    with tempfile.TemporaryDirectory() as folder:
        async with Node(config, Home(Path(folder))) as node:
            own = list(node.site.telemetry.metrics.collect())
    with socket.socket(socket.AF_UNIX) as inbox:
        return [*own, *await Siblings(inbox.detach(), ()).gather()]


def _row(family: Metric) -> tuple[str, ...]:
    name = f"{family.name}_total" if family.type == "counter" else family.name
    return f"`{name}`", family.type, codes(getattr(family, "_labelnames", ())), family.documentation
