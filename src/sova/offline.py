"""The parts of a node that commands use without starting one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sova import formats
from sova.config import Config
from sova.directory.agent import Agent
from sova.directory.definition import Definition
from sova.home import Home
from sova.model.errors import ConfigError
from sova.net.client import Client
from sova.protocols.registry import Protocols
from sova.protocols.upstream import Reach
from sova.security.audit import Audit
from sova.security.vault import Vault, secret_at
from sova.store import Store


@asynccontextmanager
async def opened_store(home: Home, location: str) -> AsyncIterator[tuple[Store, Vault, Audit]]:
    vault = Vault(secret_at(home.secret))
    async with AsyncExitStack() as stack:
        store = Store(location or home.sqlite_store(), vault.approve_upgrade)
        stack.push_async_callback(store.close)
        await vault.check(store.catalog)
        audit = Audit(store.audit, vault.key_for("audit"), home.audit_head)
        stack.push_async_callback(audit.close)
        yield store, vault, audit


@asynccontextmanager
async def stored_audit(home: Home, location: str) -> AsyncIterator[Audit]:
    """The audit log of a node that is stopped."""
    if not (location or home.store.exists()):
        raise ConfigError(f"there is no store in {home.path}; check --data, or give --config or --url")
    with home.lock():
        async with opened_store(home, location) as (_, _, audit):
            yield audit


async def configured_agents(config: Config) -> dict[str, Agent]:
    """The config's agents with no node: each has been asked for its description, unless the config gives it."""
    async with AsyncExitStack() as stack:
        client = Client(config.egress)
        stack.push_async_callback(client.close)
        protocols = Protocols(Reach(client))
        stack.push_async_callback(protocols.close)
        definitions = {name: Definition.configured(it, formats.read) for name, it in config.agents.items()}
        agents = {name: Agent(it, protocols.connect) for name, it in definitions.items()}
        await asyncio.gather(*(it.probe() for it in agents.values() if it.description is None))
        return agents
