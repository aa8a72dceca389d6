"""`sova doctor`: a config, and everything that it names."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from sova.config import Config, load
from sova.doctor import agents, live, machine, services
from sova.doctor.findings import Check, Finding, Findings, counted, failure, note, ok, run, tidied, warning
from sova.doctor.risks import risks, secrets_in
from sova.doctor.store import StoreVisit
from sova.doctor.tree import Leaf, leaves
from sova.home import Home
from sova.model.errors import ConfigError
from sova.net.address import Address
from sova.net.client import Client
from sova.protocols.registry import Protocols
from sova.protocols.upstream import Reach
from sova.sdk.location import Whereabouts
from sova.settings_file import Mistakes


async def examine(
    path: Path | None, home: Home, listen: Address | None, where: Whereabouts | None, *, run_code: bool, patience: float
) -> list[Finding]:
    """`where` is the node that serves from that folder, if one does."""
    try:
        config = load(path) if path else Config()
    except ConfigError as error:
        return [tidied(it, "config") for it in _unloadable(error)]
    config = replace(config, listen=listen or config.listen)
    values, store = leaves(config), StoreVisit(config, home)
    here = [
        Check("config", _off_loop(_file(path, config, values))),
        Check("data folder", _off_loop(machine.data_folder(home, config)), "check who owns it"),
        Check("store", _off_loop(store.findings()), "Sova cannot start without it"),
        Check("listen", _off_loop(iter(()) if where else machine.ports(config))),
        Check("open files", _off_loop(machine.file_limit())),
        Check("tls", _off_loop(machine.pem_files(values, now=datetime.now(UTC)))),
        Check("search.model", _off_loop(machine.search_model(config.search.model))),
    ]
    found = await run(here, patience=patience)
    async with AsyncExitStack() as stack:
        client = Client(config.egress)
        stack.push_async_callback(client.close)
        reach = Reach(client)
        reach.mqtt = config.mqtt
        protocols = Protocols(reach)
        stack.push_async_callback(protocols.close)
        elsewhere = [
            *live.checks(config, where, client, agents.unasked(config)),
            *agents.checks(config, protocols, store.logins, run=run_code),
            *services.checks(config, values, client),
        ]
        return found + await run(elsewhere, patience=patience)


async def _off_loop(findings: Iterator[Finding]) -> Findings:
    while found := await asyncio.to_thread(next, findings, None):
        yield found


def _file(path: Path | None, config: Config, values: list[Leaf]) -> Iterator[Finding]:
    if path is None:
        yield note("there is no sova.yaml here, so the defaults were checked", "name one with --config")
        return
    yield ok(f"{path} has {counted(len(config.agents), 'agent')} and {counted(len(config.callers), 'caller')}")
    if machine.is_shared(path) and (keys := secrets_in(path.read_text(errors="replace"), values)):
        text = f"every user of this machine can read the secrets in it: {', '.join(keys)}"
        yield warning(text, 'write each as "${NAME}" and set it in the environment, or `chmod 600` the file')
    yield from risks(config)


def _unloadable(error: ConfigError) -> Iterator[Finding]:
    for mistake in error.each if isinstance(error, Mistakes) else [str(error)]:
        yield failure(mistake, "mend that line; with `sova schema`, an editor shows such mistakes as you type")
    yield note("nothing else was checked", "run this again once the file loads")
