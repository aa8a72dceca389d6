"""A2A's operations, once for every binding and dialect."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.exchange.listing import read_cursor
from sova.exchange.run import Run
from sova.exchange.ticket import Feed, Ticket
from sova.formats.a2a import GRPC, JSONRPC, REST, with_old_fields
from sova.model.call import Call, Caller
from sova.model.content import Request
from sova.model.description import Interface
from sova.model.errors import InvalidParams, TaskNotFound
from sova.model.json import Object
from sova.model.lifecycle import FINAL, SETTLED
from sova.model.task import Task
from sova.net.address import Address
from sova.protocols.a2a.wire import V01, V03, V10, Dialect
from sova.protocols.a2a.wire.card import WEBSOCKET, write_card
from sova.protocols.a2a.wire.operation import Operation, Options, split_extensions
from sova.protocols.a2a.wire.shape import COUNT, Malformed, field
from sova.protocols.a2a.wire.v01 import V01_TUTORIAL
from sova.protocols.site import Site, keyed_message_id, trace_of
from sova.security.policy import Action
from sova.store.records import TaskQuery
from sova.telemetry import Access

DEFAULT_PAGE, MAX_PAGE = 50, 100
_NO_OPTIONS = Options()


@dataclass(slots=True)
class Ask:
    """One operation. `headers` has lower-case names, and comes from gRPC's metadata too."""

    operation: Operation
    dialect: Dialect
    params: Object
    caller: Caller
    agent: str
    headers: Mapping[str, str]
    access: Access
    over_grpc: bool = False
    activated: Sequence[str] = ()
    """The extensions to report in the answer's headers."""
    send: Callable[[Call], Awaitable[Ticket]] | None = None
    """Stands in for `Exchange.send`, in a binding that cancels its requests or has its own rules for task ids."""


class Stream:
    """Batches of event ids with their objects. An empty batch is a heartbeat."""

    def __init__(self, ask: Ask, feed: Feed) -> None:
        self.feed = feed
        self._task = _as_named(ask, feed.run, feed.run.task)
        self._write = ask.dialect.writer(self._task)

    def __aiter__(self) -> AsyncIterator[list[tuple[int, Object]]]:
        return self

    async def __anext__(self) -> list[tuple[int, Object]]:
        write, task = self._write, self._task
        items = await self.feed.__anext__()
        batch: list[tuple[int, Object]] = []
        for item in items:
            *leading, final = write(item.update, task, last=item.last)
            # Where one event takes several frames, a reader that resumes from 0 is sent the whole task.
            batch += [(0, written) for written in leading] if leading else ()
            batch.append((item.id, final))
        return batch


class Service:
    def __init__(self, site: Site) -> None:
        self._site, self._exchange = site, site.exchange
        self._operations = {
            Operation.SEND: self._send,
            Operation.STREAM: self._send,
            Operation.GET: self._get,
            Operation.LIST: self._list,
            Operation.CANCEL: self._cancel,
            Operation.SUBSCRIBE: self._subscribe,
            Operation.SET_WEBHOOK: self._set_webhook,
            Operation.GET_WEBHOOK: self._get_webhook,
            Operation.LIST_WEBHOOKS: self._list_webhooks,
            Operation.DELETE_WEBHOOK: self._delete_webhook,
            Operation.EXTENDED_CARD: self._extended_card,
        }

    def perform(self, ask: Ask) -> Any:
        """Await it for the operation's result, or for a Stream."""
        ask.access.operation, ask.access.visit.carrier = ask.operation, ask.headers
        return self._operations[ask.operation](ask)

    async def _send(self, ask: Ask) -> Object | Stream:
        headers = ask.headers
        if ask.dialect is V01 and "taskId" in ask.params:
            ask.dialect = V01_TUTORIAL
        send = ask.dialect.read_send(ask.params)
        ask.params = {}  # A stream may stay open for hours.
        options = send.options or _NO_OPTIONS
        send.message.id = send.message.id or keyed_message_id(ask.caller, headers)
        if not (send.message.id or send.alias):
            raise Malformed("is required", "message.messageId")
        after = _last_event(ask) if ask.operation is Operation.STREAM else None
        extensions = headers.get("a2a-extensions") or headers.get("x-a2a-extensions")
        request = Request(
            send.message,
            options.accepted_output_modes,
            split_extensions(extensions) if extensions else (),
            trace_of(headers),
            send.metadata,
            send.unknown,
            options.unknown,
        )
        if options.webhook is not None:
            options.webhook.task_name = send.alias
        call = Call(ask.caller, ask.agent, request, send.alias, options.webhook)
        ticket = await (ask.send(call) if ask.send else self._exchange.send(call, cancellable=ask.over_grpc))
        run = ticket.run
        ask.access.task = run.record.id
        result: Object | Stream
        if ask.operation is Operation.STREAM:
            result = Stream(ask, await ticket.feed(after=after, history_length=options.history_length))
        else:
            answer = await ticket.answer(wait=not options.return_immediately)
            shown = answer if type(answer) is Task else run.task
            task = _as_named(ask, run, shown.view(history_length=options.history_length))
            result = ask.dialect.write_answer(task if type(answer) is Task else answer, task)
        ask.activated = ticket.extensions if extensions else ()
        return result

    async def _find(self, ask: Ask, task_id: str) -> Run:
        action: Action = "cancel" if ask.operation is Operation.CANCEL else "get"
        run = await self._exchange.task(ask.caller, ask.agent, task_id, action)
        ask.access.task = run.record.id
        if ask.dialect in (V03, V01) and task_id == run.record.alias:
            # 0.1 and 0.3 share some method names. Only a 0.1 caller has its own name for a task.
            ask.dialect = V01_TUTORIAL if "taskId" in ask.params else V01
        return run

    async def _get(self, ask: Ask) -> Object:
        history_length = field(ask.params, "historyLength", COUNT)
        run = await self._find(ask, ask.dialect.read_task_id(ask.params))
        return _write_task(ask, run, run.task.view(history_length=history_length))

    async def _cancel(self, ask: Ask) -> Object:
        run = await self._find(ask, ask.dialect.read_task_id(ask.params))
        return _write_task(ask, run, await self._exchange.cancel(ask.caller, run))

    async def _subscribe(self, ask: Ask) -> Stream:
        run = await self._find(ask, ask.dialect.read_task_id(ask.params))
        until = FINAL if ask.dialect is V10 else SETTLED  # Before 1.0, a pause ended every stream.
        return Stream(ask, Feed.subscribe(run, until=until, after=_last_event(ask)))

    async def _list(self, ask: Ask) -> Object:
        listing = ask.dialect.listing.read(ask.params)
        size = DEFAULT_PAGE if listing.page_size is None else listing.page_size
        if not 1 <= size <= MAX_PAGE:
            raise Malformed(f"must be from 1 to {MAX_PAGE}", "pageSize")
        since = listing.status_timestamp_after
        query = TaskQuery(
            owner=ask.caller.owner,
            context_id=listing.context_id or None,
            state=listing.status,
            since=since.timestamp() if since else None,
            after=read_cursor(listing.page_token),
            limit=size,
        )
        page = await self._exchange.tasks(ask.caller, query, ask.agent)
        views = (
            it.view(history_length=listing.history_length, artifacts=listing.include_artifacts) for _, it in page.tasks
        )
        return {
            "tasks": [ask.dialect.task.write(task) for task in views],
            "nextPageToken": page.cursor,
            "pageSize": size,
            "totalSize": page.total,
        }

    async def _set_webhook(self, ask: Ask) -> Object:
        task_id, webhook = ask.dialect.read_task_webhook(ask.params)
        run = await self._find(ask, task_id)
        webhook.task_name = task_id if task_id == run.record.alias else ""
        await self._exchange.pusher.add(run, webhook)
        return ask.dialect.write_task_webhook(task_id, webhook)

    async def _get_webhook(self, ask: Ask) -> Object:
        """Before 1.0 the webhook's id could be left out."""
        task_id, webhook_id = ask.dialect.read_webhook_id(ask.params)
        for webhook in await self._exchange.pusher.webhooks(await self._find(ask, task_id)):
            if webhook_id in ("", webhook.id):
                return ask.dialect.write_task_webhook(task_id, webhook)
        raise TaskNotFound("the task has no such push notification config", task_id=ask.access.task)

    async def _list_webhooks(self, ask: Ask) -> Any:
        task_id, _ = ask.dialect.read_webhook_id(ask.params)
        webhooks = await self._exchange.pusher.webhooks(await self._find(ask, task_id))
        return ask.dialect.write_webhooks(task_id, webhooks)

    async def _delete_webhook(self, ask: Ask) -> Any:
        task_id, webhook_id = ask.dialect.read_webhook_id(ask.params)
        if not webhook_id:
            raise InvalidParams("the id of the push notification config is required")
        await self._exchange.pusher.remove(await self._find(ask, task_id), webhook_id)
        return ask.dialect.write_nothing()

    async def _extended_card(self, ask: Ask) -> Object:
        card = await self.card(await self._exchange.agent(ask.caller, ask.agent), ask.headers, extended_for=ask.caller)
        if ask.dialect is not V10 and ask.over_grpc:  # In that shape no verifier could rebuild what was signed.
            return with_old_fields(card, proto=True)
        return self.signed(card if ask.dialect is V10 else with_old_fields(card), ask.headers)

    def own_base(self, headers: Mapping[str, str]) -> str | None:
        """Sova's address, if it is sure of it. Signing for any `Host` would vouch for a host of the caller's choice."""
        site = self._site
        hosts = (site.listen.host, "localhost", "127.0.0.1", "::1")
        own = (f"{site.scheme}://{Address(it, site.listen.port)}" for it in hosts)
        return base if (base := site.base_url(headers)) in own or site.public_url else None

    def signed(self, card: Object, headers: Mapping[str, str]) -> Object:
        base = self.own_base(headers)
        return self._site.trust.issuer.signed(card, f"{base}/.well-known/jwks.json") if base else card

    async def card(self, agent: Agent, headers: Mapping[str, str], *, extended_for: Caller | None = None) -> Object:
        site = self._site
        description = await (
            self._exchange.describe_extended(extended_for, agent) if extended_for else self._exchange.describe(agent)
        )
        url = site.agent_url(agent.name, headers)
        interfaces = [Interface(url, "a2a", JSONRPC, "1.0"), Interface(url, "a2a", REST, "1.0")]
        if site.grpc is not None and (site.public_grpc or not site.public_url):
            address = site.public_grpc or Address(urlsplit(url).hostname or "", site.grpc.port)
            interfaces.append(Interface(str(address), "a2a", GRPC, "1.0", agent.name))
        interfaces.append(Interface(re.sub("(?i)^http", "ws", url), "a2a", WEBSOCKET, "1.0"))
        interfaces += [it for binding in site.bindings for it in binding(agent.name)]
        return write_card(description, interfaces, keyed=site.gate.needs_key, ways=site.gate.identities.hints())


def _last_event(ask: Ask) -> int | None:
    text = ask.headers.get("last-event-id")
    if text and not re.fullmatch("[0-9]{1,19}", text):
        raise InvalidParams("Last-Event-ID must be the id of an event from this task")
    return int(text) if text else None


def _as_named(ask: Ask, run: Run, task: Task) -> Task:
    """The task under the id that this caller knows it by."""
    return replace(task, id=run.record.alias) if run.record.alias and ask.dialect.version == V01.version else task


def _write_task(ask: Ask, run: Run, task: Task) -> Object:
    task = _as_named(ask, run, task)
    return ask.dialect.write_answer(task, task) if ask.dialect.version == V01.version else ask.dialect.task.write(task)
