"""The one way in for every protocol: each operation starts from a caller, and sees only what is theirs."""

import time
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec.structs import replace

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.agent import Agent
from sova.directory.homes import Homes
from sova.directory.roster import Roster
from sova.exchange.adoption import Adoption
from sova.exchange.cancel import call_off
from sova.exchange.carriers import Carriers
from sova.exchange.conversations import Conversations
from sova.exchange.depot import Depot
from sova.exchange.files import porter
from sova.exchange.handing import NO_TERMS, Terms
from sova.exchange.intake import Intake
from sova.exchange.listing import Page, read_page
from sova.exchange.lodger import Lodger
from sova.exchange.mail.mailroom import Mailroom
from sova.exchange.people.links import Links
from sova.exchange.people.notifier import Notifier
from sova.exchange.push import Pusher, Render
from sova.exchange.relay import Relays
from sova.exchange.roles import Role, Roles
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.exchange.screen import Screen
from sova.exchange.stopper import Stopper
from sova.exchange.ticket import Ticket
from sova.exchange.warden import Warden
from sova.infrastructure.slices import Slices
from sova.model import errors
from sova.model.call import Call, Caller, Grant
from sova.model.content import Message
from sova.model.ids import MAX_ID_LENGTH, is_id
from sova.model.lifecycle import FINAL, SETTLED
from sova.model.task import Event, Task
from sova.net.client import Client
from sova.security import standing
from sova.security.attestation import Attester
from sova.security.policy import Action
from sova.security.vault import Vault
from sova.store import Store
from sova.store.records import Letter, TaskQuery
from sova.telemetry import spans
from sova.telemetry.metrics import Metrics
from sova.telemetry.tracer import Tracer

HEARTBEAT = 2.0
"""Seconds. Well under the 5 after which httpx, and so the Python SDK's client, gives up on a silent stream."""
SWEEP_INTERVAL = 60.0
MAX_REFERENCES = 100
MAX_RECENT = 16
PURGE = "purge tasks"


class Exchange:
    def __init__(
        self,
        store: Store,
        roster: Roster,
        slices: Slices,
        warden: Warden,
        *,
        cluster: Cluster,
        client: Client,
        vault: Vault,
        attester: Attester,
        metrics: Metrics,
        tracer: Tracer,
        render: Render,
        retention: float,
        retry_window: float,
    ) -> None:
        self._store, self._roster, self._cluster = store, roster, cluster
        self.warden, self.tracer = warden, tracer
        self._runs = Runs(store.tasks, slices, tracer, cluster)
        self.carriers = carriers = Carriers(self._runs)
        self._chores = Background()
        self.homes = homes = Homes(cluster, roster)
        self.mailroom = mailroom = Mailroom(self._runs, roster, homes, self._send_mail, self._call_off)
        carriers.home_of = homes.home_of if cluster.shared else None
        conversations = Conversations(store.tasks)
        self.depot = Depot(conversations, metrics, retention, retry_window, attester, warden, mailroom)
        links = Links(vault.key_for("links to people"))
        self.notifier = Notifier(self._runs, roster, store.outbox, client, metrics, links)
        self._runs.clerks = (mailroom, self.notifier)
        self.pusher = Pusher(self._runs, carriers, store.outbox, client, vault, self.depot, render)
        self._intake = Intake(self._runs, roster, carriers, self.depot, self.pusher, self.notifier, vault)
        self._adoption = Adoption(self._runs, roster, self.depot, self.pusher, carriers, self._chores)
        self._lodger = Lodger(homes, self._runs, roster, mailroom, self._adoption.resume_soon)
        self._stopper = stopper = Stopper(self._runs, roster, self.depot, self.pusher, carriers)
        self.roles = Roles(self._runs, roster, warden, stopper.stop)
        stopper.cancel_onward = self.roles.cancel_onward
        self.drain, self.tethered_ended, self.halt = self._runs.drain, self._runs.tethered_ended, self._runs.halt
        relays = Relays(self._runs, roster, self.depot, carriers, vault)
        self.relay, self.describe, self.describe_extended = relays.relay, relays.describe, relays.describe_extended

    async def send(self, call: Call, *, cancellable: bool = True, terms: Terms = NO_TERMS) -> Ticket:
        """Returns once the message is durable. From then on the task goes on, whatever its caller does.

        Code that is never cancelled, as a request under uvicorn is not, can say so and save the shield.
        """
        agent = await self.warden.agent(call.caller, call.agent)
        agent.on_call()
        _check_form(call)
        run = None
        if call.alias and not call.alias_is_new:
            with suppress(errors.TaskNotFound):
                run = await self._task(call.caller, agent, call.alias)
        elif task_id := call.request.message.task_id:
            run = await self._task(call.caller, agent, task_id)
        # An alias may be used again for a new task. An answer goes to the skill that asked.
        going_on = run if run and not (call.alias and run.record.state in FINAL) else None
        opening = going_on.turns()[0][1].request.message if going_on else call.request.message
        named, call.slice = agent, self.roles.slice_for(call.caller, agent.name)
        if isinstance(named, Role):
            agent = await self.roles.cast(call, named, going_on)
        for skill in await self.warden.skills_of(call.caller, agent, opening):
            self.warden.authorize(call.caller, "call", named, skill)
            if agent is not named:
                self.warden.authorize_member(call.caller, named, agent, skill)
        if porter.has_file(call.request.message.parts):
            wait = agent.settings.mailbox.expiry if agent.queues else 0
            await porter.admit(self.depot.files, call.caller, call.request, wait)
        notes = await self._guard(call, agent, opening, going_on) if self.warden.guards.configured else ()
        if agent is not named and not going_on:
            notes = [*notes, self.roles.credit(agent)]
        if call.webhook is not None:
            await self.pusher.check(call.webhook)
        if terms.replays:  # It is given a slip, whether or not its agent has a mailbox.
            await self.homes.find(agent.id)
        taking = self._intake.take(call, agent, run, continues=going_on is not None, notes=notes, terms=terms)
        if isinstance(named, Role):
            taking = self.roles.watched(call, named, taking)
        return await (self._runs.background.shielded(taking) if cancellable else taking)

    async def _guard(self, call: Call, agent: Agent, opening: Message, going_on: Run | None) -> list[Event]:
        guards, began = self.warden.guards, time.time()
        if agent.description is None and guards.of(agent.target):  # It may be checked, and it holds the schemas.
            await self.describe(agent)
        linked = partial(porter.contents, self.depot.files, call.caller.owner, call.caller.grant)
        screen = Screen.of(guards, agent, call.caller.owner, opening, linked, call.via)
        try:
            with self.warden.counting_blocks(call.caller, agent):
                return await screen.request(call.request, going_on.task if going_on else None) if screen else []
        finally:
            spans.waited("guards", began)

    async def agent(self, caller: Caller, name: str) -> Agent:
        """An agent that the caller may not call looks absent."""
        return await self.warden.agent(caller, name)

    def only_agent(self, caller: Caller) -> Agent | None:
        """Of those that were configured or added by URL, if the caller may call just one."""
        found = list(
            islice((it for it in self._roster if it.definition.resident and self.warden.permits(caller, it)), 2)
        )
        return found[0] if len(found) == 1 else None

    @property
    def roster(self) -> Roster:
        """For work that Sova does on its own account, and for no caller."""
        return self._roster

    async def public_agent(self, name: str) -> Agent | None:
        return await self._roster.agent(name, lambda it: it.visibility == "public")

    async def task(self, caller: Caller, agent_name: str, task_id: str, action: Action = "get") -> Run:
        """A task of this caller's, by its id or alias. Another owner's looks absent."""
        agent = await self.warden.agent(caller, agent_name, action)
        self._authorize_lookup(caller, action, agent)
        return await self._task(caller, agent, task_id)

    async def _task(self, caller: Caller, agent: Agent, task_id: str) -> Run:
        if is_id(task_id):
            run = await self._look_up(task_id)
            if run is None or (run.record.owner, run.record.agent_id) != (caller.owner, agent.id):
                record = await self._store.tasks.by_alias(caller.owner, agent.id, task_id)
                run = await self._runs.get(record.id) if record else None
            if run is not None:
                return run
        raise _no_task(task_id)

    async def _look_up(self, task_id: str) -> Run | None:
        if not ((run := self._runs.in_memory(task_id)) and run.is_current):
            self._runs.require_readers()
        return await self._runs.get(task_id)

    async def agent_of(self, run: Run) -> Agent | None:
        return await self._roster.by_id(run.record.agent_id)

    async def run_of(self, task_id: str) -> Run | None:
        """For a token that Sova has tied to the task."""
        return await self._runs.get(task_id)

    async def is_open(self, grant: Grant) -> bool:
        """For one that is tied to a task."""
        record = await self._runs.record(grant.task)
        return record is not None and record.state not in FINAL and await self.warden.backs(grant)

    async def own_task(self, caller: Caller, task_id: str, action: Action = "get") -> tuple[Run, Agent]:
        """A task of this caller's, by Sova's id alone, and its agent."""
        run = await self._look_up(task_id) if is_id(task_id) else None
        if run is None or run.record.owner != caller.owner:
            raise _no_task(task_id)
        if (agent := await self._roster.by_id(run.record.agent_id, for_caller=True)) is None:
            raise _no_task(task_id)
        self._authorize_lookup(caller, action, agent)
        return run, agent

    async def any_task(self, caller: Caller, task_id: str, action: Action = "get") -> Run:
        """For management: an admin reaches every task, and others their own."""
        run = await self._look_up(task_id) if is_id(task_id) else None
        if run is None or standing.listed_owner(caller) not in (None, run.record.owner):
            raise _no_task(task_id)
        if agent := await self._roster.by_id(run.record.agent_id):
            self._authorize_lookup(caller, action, agent)
        return run

    def _authorize_lookup(self, caller: Caller, action: Action, agent: Agent) -> None:
        if action != "cancel":  # `cancel` sees to that itself, however the task was found.
            self.warden.authorize(caller, action, agent)

    async def tasks(self, caller: Caller, query: TaskQuery, agent_name: str = "") -> Page:
        if agent_name:
            agent = await self.warden.agent(caller, agent_name, "list")
            self.warden.authorize(caller, "list", agent)
            query = replace(query, agent_id=agent.id)
        standing.require_listing(caller)
        if query.owner != caller.owner:
            standing.require_admin(caller)
        self._runs.require_readers()
        page = await read_page(self._store.tasks, query)
        agents = filter(None, [await self._roster.by_id(it) for it in {record.agent_id for record, _ in page.tasks}])
        closed = {it.id for it in agents if not self.warden.permits(caller, it, action="list")}
        return page._replace(tasks=[it for it in page.tasks if it[0].agent_id not in closed])

    async def dead_letters(self, caller: Caller, agent_name: str, after: str, before: str, limit: int) -> list[Letter]:
        """Those between two task ids, oldest first. An admin gets everyone's."""
        standing.require_listing(caller)
        agent_id = (await self.warden.agent(caller, agent_name, "list")).id if agent_name else None
        owner = standing.listed_owner(caller)
        return await self._store.tasks.mail.dead_between(after, before, owner=owner, agent_id=agent_id, limit=limit)

    async def causes_of_death(self, task_ids: list[str]) -> dict[str, str]:
        """For those of the tasks that have a dead letter."""
        return {task_id: it.cause for task_id, it in (await self._store.tasks.mail.dead(task_ids)).items()}

    async def conversation(self, caller: Caller, agent: Agent | None, context_id: str, limit: int) -> Page:
        """Its latest tasks, at one agent or at all.

        Unlike a listing it takes an id, as getting a task does, so a first try may ask.
        """
        query = TaskQuery(owner=caller.owner, agent_id=agent.id if agent else None, context_id=context_id, limit=limit)
        return await read_page(self._store.tasks, query)

    async def at_work(self, caller: Caller, agent: Agent | None, context_id: str) -> list[Run]:
        """Those of a conversation's latest tasks that have not settled."""
        agent_id = agent.id if agent else None
        query = TaskQuery(owner=caller.owner, agent_id=agent_id, context_id=context_id, limit=MAX_RECENT, count_to=1)
        records, _ = await self._store.tasks.search(query)
        runs = [await self._runs.get(it.id) for it in records if it.state not in SETTLED]
        return [it for it in runs if it and it.record.state not in SETTLED]  # The store may lag behind.

    async def cancel(self, caller: Caller, run: Run) -> Task:
        async def work() -> None:
            if agent := await self._roster.by_id(run.record.agent_id):
                self.warden.authorize(caller, "cancel", agent)
            await self._stopper.stop(run, trace)

        trace = self.tracer.context(caller.owner)
        await self._runs.background.shielded(work())
        return run.task

    async def start(self) -> None:
        """Takes up what the last run of Sova left unfinished, or in a cluster, its share of that."""
        await self._adoption.start()
        self._runs.following.start(self._chores)
        await self.mailroom.start()
        self._lodger.start()
        await self.pusher.start()
        await self.notifier.start()
        self._chores.spawn(self.resume())
        self._chores.repeat(self._runs.heartbeat, every=HEARTBEAT)
        self._chores.repeat(self._serve_queues, every=HEARTBEAT)
        self._chores.repeat(self.sweep, every=min(SWEEP_INTERVAL, self.depot.retention))

    async def _serve_queues(self) -> None:
        """A replica may have recovered, which frees seats with no task ending."""
        for agent in self._roster:
            agent.pool.serve_queue()

    def on_join(self, agent: Agent) -> None:
        """It may have tasks from before. Agents that join together share one look for them."""
        self._adoption.resume_soon()

    async def resume(self) -> None:
        await self._adoption.resume()

    def _send_mail(self, run: Run, agent: Agent | None) -> None:
        if agent is not None:
            run.dismiss_courier()
            self.depot.send_out(run, agent, run.turns()[-1][1])
        self.pusher.resume(run.record.id)

    async def _call_off(self, run: Run, agent: Agent) -> None:
        self.depot.attribute(agent, run.turns()[-1][1].caller)
        await call_off(run, agent)

    async def sweep(self) -> None:
        now = time.time()
        if await self._cluster.take(PURGE):
            await self._store.tasks.purge(finished_before=now - self.depot.retention, now=now)
        await self.resume()
        await self.mailroom.sweep()

    async def close(self) -> None:
        """Unfinished tasks stay as they are, for the next start."""
        await self._chores.close()
        await self._lodger.close()
        await self.mailroom.close()
        await self.pusher.close()
        await self.notifier.close()
        await self._runs.close()


def _no_task(task_id: str) -> errors.TaskNotFound:
    return errors.TaskNotFound(f"there is no task {task_id[:100]!r}")


def _check_form(call: Call) -> None:
    message = call.request.message
    if not message.parts:
        raise errors.InvalidParams("a message needs at least one part")
    if len(message.reference_task_ids) > MAX_REFERENCES:
        raise errors.InvalidParams(f"a message may refer to at most {MAX_REFERENCES} tasks")
    ids = (message.id, message.context_id, call.alias, call.webhook.id if call.webhook else "")
    if not all(map(is_id, filter(None, (*ids, *message.reference_task_ids)))):
        raise errors.InvalidParams(f"an id must be printable text of at most {MAX_ID_LENGTH} characters")
