"""One request's view of the exchange. At an agent's address it is of that agent, and otherwise of the directory."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.directory.listings import absent
from sova.exchange.run import Run
from sova.exchange.ticket import Ticket
from sova.model import errors
from sova.model.call import Caller, Webhook
from sova.model.content import Message
from sova.model.description import Description, Interface
from sova.model.ids import is_id, slug
from sova.model.lifecycle import PAUSED
from sova.model.task import Task
from sova.net.asgi import HttpRequest
from sova.protocols.runs.view import Conflict
from sova.protocols.site import Site, keyed_message_id
from sova.security.policy import Action
from sova.store.records import TaskRecord
from sova.telemetry import Access

MAX_PAGE = 1000
"""As both specifications have it."""
MAX_LISTED = 10_000
"""Entries that are read for one listing. Neither protocol has a cursor, so each page starts from the top."""


class Offer(NamedTuple):
    id: str
    name: str
    description: Description


class Desk:
    __slots__ = ("access", "caller", "exchange", "message_id", "name", "request", "site")

    def __init__(self, site: Site, request: HttpRequest, caller: Caller, name: str, access: Access) -> None:
        self.site, self.exchange, self.request, self.caller, self.access = site, site.exchange, request, caller, access
        self.name = name
        """Empty at the directory's address."""
        self.message_id = keyed_message_id(caller, request.headers)

    def base_url(self, protocol: str) -> str:
        headers = self.request.headers
        return f"{self.site.agent_url(self.name, headers) if self.name else self.site.base_url(headers)}/{protocol}"

    def described(self, offer: Offer, protocol: str) -> Description:
        """Under its name here, and at its own address in the protocol."""
        address = f"{self.site.agent_url(offer.name, self.request.headers)}/{protocol}"
        return replace(offer.description, name=offer.name, interfaces=[Interface(address, protocol)])

    async def agent(self, wanted: str) -> Agent:
        """By name. At its own address it also answers to none, to its id, and to the name in its description."""
        if not self.name:
            self.access.agent = wanted[:200]
            return await self.exchange.agent(self.caller, wanted)
        agent = await self.exchange.agent(self.caller, self.name)
        if wanted in ("", self.name, agent.id) or (agent.description and wanted == slug(agent.description.name)):
            return agent
        raise errors.NotFound(f"there is no agent {wanted[:100]!r} at this address, which serves {self.name!r}")

    async def agent_by_id(self, wanted: str) -> Agent:
        """Or by name."""
        if not self.name and is_id(wanted) and (found := await self.exchange.roster.by_id(wanted)):
            with suppress(errors.NotFound):  # It would give away the name.
                return await self.agent(found.name)
            raise absent(wanted)
        return await self.agent(wanted)

    async def offer(self, agent: Agent) -> Offer:
        return Offer(agent.id, agent.name, await self.exchange.describe(agent))

    async def offers(self, page: slice, wanted: Callable[[Offer], bool] = lambda _: True) -> list[Offer]:
        """The agents that the caller may call, by name."""
        if self.name:
            return list(filter(wanted, [await self.offer(await self.agent(""))]))[page]
        found: list[Offer] = []
        after, seen = "", 0
        while seen < MAX_LISTED:
            limit = min(MAX_PAGE if seen else page.stop, MAX_PAGE, MAX_LISTED - seen)
            read = await self.site.listings.page(after, limit, self.caller)
            found += filter(wanted, (Offer(it.record.id, it.record.name, it.description) for it in read if it.callable))
            if len(read) < limit or len(found) >= page.stop:
                return found[page]
            after, seen = read[-1].record.name, seen + limit
        raise errors.InvalidParams(f"a listing ends after {MAX_LISTED:,} entries; ask for the agent by name")

    async def run(self, run_id: str, action: Action = "get") -> tuple[Run, Agent]:
        if self.name:
            run = await self.exchange.task(self.caller, self.name, run_id, action)
            agent = await self.exchange.agent_of(run)
            if agent is None:
                raise absent(self.name)
        else:
            run, agent = await self.exchange.own_task(self.caller, run_id, action)
        self.access.agent, self.access.task = agent.name, run.record.id
        return run, agent

    async def conversation(self, context_id: str, limit: int) -> list[tuple[TaskRecord, Task]]:
        """Its latest tasks, oldest first."""
        agent = await self.agent("") if self.name else None
        if not is_id(context_id):
            return []
        found = (await self.exchange.conversation(self.caller, agent, context_id, limit)).tasks
        for agent_id in {record.agent_id for record, _ in found}:
            if its := await self.exchange.roster.by_id(agent_id):
                self.exchange.warden.authorize(self.caller, "get", its)
            else:
                found = [it for it in found if it[0].agent_id != agent_id]
        return sorted(found, key=lambda it: it[0].id)

    async def send(self, agent: Agent, message: Message, webhook: Webhook | None = None) -> Ticket:
        message.id = self.message_id
        return await self.site.send(self.caller, agent.name, message, self.request, self.access, webhook)

    async def resume(self, run: Run, agent: Agent, message: Message) -> Ticket:
        """Only a run that has asked takes an answer, though the answer that it had may be repeated."""
        message.task_id, state = run.record.id, run.record.state
        if state not in PAUSED:
            sent = next((it.request.message for _, it in run.turns() if it.request.message.id == self.message_id), None)
            if sent is None or (sent.task_id, sent.parts) != (message.task_id, message.parts):
                raise Conflict(f"the run is {state}, and waits for no answer", task_id=run.record.id)
        return await self.send(agent, message)


def window(fields: Mapping[str, object], default: int) -> slice:
    """The `offset` and `limit` of a query or a body."""
    found = []
    for name, usual, least, most in ("offset", 0, 0, MAX_LISTED), ("limit", default, 1, MAX_PAGE):
        text = str(usual if fields.get(name) is None else fields[name])
        if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
            raise errors.InvalidParams(f"`{name}` must be a whole number from {least} to {most}")
        found.append(int(text))
    return slice(found[0], sum(found))
