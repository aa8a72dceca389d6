"""One replica of a Thing. An action that it runs asynchronously is a task with an id, and any other is tethered."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from msgspec import UNSET
from msgspec.structs import replace
from yarl import URL

from sova.background import Background
from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.formats import wot
from sova.formats.openapi import essence, is_json
from sova.formats.reader import Unusable, clipped
from sova.model import errors
from sova.model.content import Message, Part, Request
from sova.model.description import Description, Interface
from sova.model.errors import InvalidParams, NothingThere, Unreachable, Unsupported
from sova.model.ids import new_id
from sova.model.invocation import invocation
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.settings import BadSetting
from sova.model.task import Status, StatusUpdate, Task
from sova.model.trace import onward
from sova.net.coap.settings import require_extra
from sova.protocols.talk import value_of
from sova.protocols.upstream import Reach, meet
from sova.protocols.wot import NAME
from sova.protocols.wot.outbound import reports
from sova.protocols.wot.outbound.http import Http
from sova.protocols.wot.outbound.transport import Cursor, Home, Order, Reply, Transport
from sova.protocols.wot.tap import Tap
from sova.protocols.wot.wire import forms
from sova.protocols.wot.wire.content import Content
from sova.protocols.wot.wire.forms import INVOKE, OBSERVE, READ, SUBSCRIBE, WRITE, Affordance, Form, Thing

T = TypeVar("T")
MAX_TRIED = 8
"""Forms, for one operation."""
_WELL_KNOWN = "/.well-known/wot"


class ThingEndpoint(Endpoint):
    binds_skills = True

    def __init__(
        self,
        url: str,
        settings: AgentSettings,
        described: Description | None,
        reach: Reach,
        on_met: Callable[[], Background],
    ) -> None:
        """`on_met` is told that there is a Thing here, and gives the owner of its background work."""
        self._home, self._on_met = Home(url, settings, reach), on_met
        self._http = Http(self._home)
        self._transports: dict[str, Transport] = {forms.HTTP: self._http}
        self._given = bytes(described.original) if described and described.format == NAME else None
        self._source: URL | None = None
        self._thing: Thing | None = None
        if self._given:
            on_met()

    async def describe(self) -> Description:
        if self._given is None:
            thing = await (self._fetched(self._source) if self._source else self._search())
            return thing.description
        thing = await self._met()
        usable = [form for it in thing.skills.values() for op in it.forms for form in self._forms(it, op)]
        if form := min(usable, key=self._rank, default=None):  # Any form's own address might run something.
            at = form.url({}) if form.transport == forms.LMOS and "{" not in form.target else form.origin
            await self._transport(form.transport).ping(at)
        return thing.description

    async def _search(self) -> Thing:
        url, problems = self._home.url, []
        is_bare = url.raw_path in ("", "/") and forms.transport_of(url) in (forms.HTTP, forms.COAP)
        for source in (url, *([url.with_path(_WELL_KNOWN, keep_query=True)] if is_bare else ())):
            try:
                thing = await self._fetched(source)
            except NothingThere as problem:
                problems.append(problem)
            else:
                self._source = source
                return thing
        raise NothingThere(f"it has no Thing Description: {problems[0]}")

    async def _fetched(self, source: URL) -> Thing:
        try:
            thing = await self._read(await self._transport(forms.transport_of(source)).fetch(source), source)
        except (Unusable, errors.InvalidAgentResponse) as error:
            raise NothingThere(self._home.words(str(error))) from None
        if "ThingDirectory" in thing.description.tags and not self._home.settings.protocol:
            raise NothingThere("it is a directory of things")
        return thing

    async def _read(self, data: bytes, source: URL) -> Thing:
        """The same object until the document changes. Raises Unusable."""
        if self._thing is None or self._thing.description.original != data:
            home = self._home
            moved = self._given is not None and bool(home.settings.replicas)
            thing = await asyncio.to_thread(forms.read_thing, data, source, home.place, moved=moved)
            thing.description.interfaces = [*thing.description.interfaces, Interface(str(home.url), NAME)]
            home.hide({form.origin for it in thing.skills.values() for each in it.forms.values() for form in each})
            self._thing = thing
            self._on_met()
        return self._thing

    async def _met(self) -> Thing:
        if self._thing is None and self._given:
            try:
                await self._read(self._given, self._home.url)
            except Unusable as error:
                raise Unreachable(f"its description cannot be used: {self._home.words(str(error))}") from None
        elif self._thing is None:
            await meet(self, self._home.settings.timeouts)
        assert self._thing is not None
        return self._thing

    async def send(self, request: Request, errand: Errand) -> Reports:
        thing = self._thing or await self._met()
        it, value, variables = _invoked(request.message, thing)
        veil = self._home.veil
        if it.kind == wot.EVENTS:
            with Tap(self.follow(it.skill.id, variables), self._on_met()) as tap:
                await tap.subscribed()
                yield [StatusUpdate(Status(State.WORKING))]
                while (value := await tap.next()) is UNSET:
                    yield []
            yield reports.completed(reports.spoken(Part(raw=value) if type(value) is bytes else Part(data=value)))
            return
        op = INVOKE if it.kind == wot.ACTIONS else READ
        try:
            async with aclosing(self._by_any_form(it, op, value, variables, _perform)) as replies:
                async for content, last, status_at in replies:
                    if status_at:
                        yield [reports.as_task(f"{new_id()} {status_at}", content, veil, self._home.words)]
                        return
                    part = reports.spoken(reports.part_of(content, veil))
                    yield reports.completed(part) if last else [StatusUpdate(reports.saying(State.WORKING, part))]
        except errors.AgentError as error:
            yield [StatusUpdate(reports.saying(State.FAILED, Part(str(error)[0].upper() + str(error)[1:])))]

    async def watch(self, task_id: str) -> Reports:
        """A Thing may use an address again, so the id has a part of Sova's own before it."""
        content = await self._http.status(URL(task_id.partition(" ")[2]))
        yield [reports.as_task(task_id, content, self._home.veil, self._home.words)]

    async def cancel(self, task_id: str) -> Task:
        await self._http.cancel(URL(task_id.partition(" ")[2]))
        return Task(Status(State.CANCELED), task_id)

    async def read(self, skill: str, variables: Object) -> Any:
        return await self._once(skill, READ, UNSET, variables)

    async def write(self, skill: str, value: Any, variables: Object) -> None:
        await self._once(skill, WRITE, value, variables)

    async def _once(self, skill: str, op: str, value: Any, variables: Object) -> Any:
        it = _affordance(await self._met(), skill)
        async with aclosing(self._by_any_form(it, op, value, variables, _perform)) as replies:
            content = (await anext(replies)).content
        return value_of(reports.part_of(content, self._home.veil)) if op == READ else UNSET

    async def follow(self, skill: str, variables: Object, cursor: Cursor | None = None) -> AsyncGenerator[Any, None]:
        """As a Tap's source. An event with no data is None."""
        it = _affordance(await self._met(), skill)
        op = SUBSCRIBE if it.kind == wot.EVENTS else OBSERVE
        async with aclosing(self._by_any_form(it, op, UNSET, variables, partial(_follow, cursor))) as news:
            async for content in news:
                if content is None:
                    yield UNSET
                elif content.body or not it.skill.output_schema:  # Or else it only keeps the subscription alive.
                    yield value_of(reports.part_of(content, self._home.veil) or Part(data=None))

    async def _by_any_form(
        self,
        it: Affordance,
        op: str,
        value: Any,
        variables: Object,
        use: Callable[[Transport, Order], AsyncGenerator[T, None]],
    ) -> AsyncGenerator[T, None]:
        """Goes on to a form at another place only if the request certainly did not arrive."""
        assert self._thing is not None
        problems: dict[URL, Unreachable] = {}
        trace = onward.get().fields
        for form in self._forms(it, op, is_file=type(value) is bytes):
            if form.origin in problems or len(problems) == MAX_TRIED:
                continue
            may_defer = op == INVOKE and not it.synchronous
            order = Order(op, it.name, form, form.url(variables), value, variables, self._thing.id, trace, may_defer)
            try:
                async with aclosing(use(self._transport(form.transport), order)) as items:
                    async for item in items:
                        yield item
            except Unreachable as problem:
                problems[form.origin] = problem
            else:
                return
        unusable = Unsupported(f"the thing has no form that Sova can use to {op} {clipped(it.name)!r}")
        raise next(iter(problems.values()), unusable)

    def _forms(self, it: Affordance, op: str, *, is_file: bool = False) -> list[Form]:
        """MQTT says nothing of how a request went, so it never stands in for a form that would."""
        found, kinds = it.forms.get(op, []), self._home.options.forms
        if len(found) > 1 or kinds:
            found = sorted((form for form in found if not kinds or form.transport in kinds), key=self._rank)
            if op in (INVOKE, WRITE) and found and found[0].transport != forms.MQTT:
                found = [form for form in found if form.transport != forms.MQTT]
        return sorted(found, key=lambda form: is_json(essence(form.content_type))) if is_file else found

    def _rank(self, form: Form) -> tuple[int, bool]:
        return (self._home.options.forms or forms.TRANSPORTS).index(form.transport), not self._home.route.trusts(
            form.origin
        )

    def _transport(self, kind: str) -> Transport:
        """Each is loaded when it is first needed."""
        if kind not in self._transports:
            try:
                if kind == forms.COAP:
                    require_extra()
            except BadSetting as missing:
                raise Unreachable(str(missing)) from None
            self._transports[kind] = getattr(import_module(f"{__package__}.{kind}"), kind.title())(self._home)
        return self._transports[kind]


def _perform(transport: Transport, order: Order) -> AsyncGenerator[Reply, None]:
    return transport.perform(order)


def _follow(cursor: Cursor | None, transport: Transport, order: Order) -> AsyncGenerator[Content | None, None]:
    return transport.follow(order._replace(cursor=cursor))


def _affordance(thing: Thing, skill: str) -> Affordance:
    if skill not in thing.skills:
        known = ", ".join(clipped(it) for it in list(thing.skills)[:20]) or "none"
        raise InvalidParams(f"the agent has no skill {clipped(skill)!r}; it has {known}")
    return thing.skills[skill]


def _invoked(message: Message, thing: Thing) -> tuple[Affordance, Any, Object]:
    """With its input and its URI variables. A file travels beside the arguments, and is the whole input."""
    if files := [it.raw for it in message.parts if it.raw is not None]:
        message = replace(message, parts=[it for it in message.parts if it.raw is None] or [Part(data={})])
    skill, arguments = invocation(message, thing.description.skills)
    it = _affordance(thing, skill)
    names, bare = wot.variables_of(it.skill), wot.bare_argument(it.skill)
    variables = {name: arguments[name] for name in names if name in arguments}
    rest = {name: value for name, value in arguments.items() if name not in names} if names else arguments
    if it.kind != wot.ACTIONS and (rest or files):
        raise InvalidParams(f"{clipped(skill)!r} is only read, so it takes no arguments but its URI variables")
    if files:
        if rest or len(files) > 1:
            raise InvalidParams(f"{clipped(skill)!r} has one input, so send one file and no other argument")
        return it, files[0], variables
    if bare and rest.keys() != {bare}:
        raise InvalidParams(f"{clipped(skill)!r} takes its input as the argument {bare!r}, and no other")
    return it, rest[bare] if bare else rest if rest or it.takes_input else UNSET, variables
