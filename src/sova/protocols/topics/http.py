"""`/topics`: publishing, reading by the page or as a stream, and consumer groups."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import aclosing, contextmanager, suppress

from sova.exchange.topics.content import facts_of
from sova.exchange.topics.group import Handed, Member
from sova.exchange.topics.log import PAGE
from sova.exchange.topics.subscription import Subscription
from sova.model import json
from sova.model.call import Caller, Standing
from sova.model.errors import InvalidParams, NotFound, ShuttingDown
from sova.model.json import Object
from sova.net import sse
from sova.net.asgi import HttpRequest
from sova.protocols.site import Site, explained
from sova.protocols.topics import wire
from sova.protocols.topics.wire import Query
from sova.security import standing
from sova.security.filters import GROUPS
from sova.store.topics import Event
from sova.telemetry import Access

PATH = b"/topics/"
MAX_WAIT, MAX_TIMEOUT, MAX_ATTEMPTS = 60, 12 * 3600, 1000
_READING = ("filter", "after", "wait", "limit", "group", "timeout", "attempts")
_NO_STORE = ((b"cache-control", b"no-store"),)


class Http:
    def __init__(self, site: Site) -> None:
        self._site, self._topics = site, site.topics
        self._framer = wire.Framer()
        self.draining = False

    async def serve(self, request: HttpRequest, access: Access) -> None:
        caller = await self._site.identify(request, access)
        named = wire.unescaped(request.scope["raw_path"][len(PATH) :])
        first, _, group = named.partition("/")
        if first == GROUPS:
            access.operation = "group"
            await _answer(request, await self._group(request, caller, group))
        elif request.method == "POST":
            access.operation = "publish"
            await _answer(request, await self._publish(request, caller, named))
        elif request.method == "GET":
            access.operation = "subscribe"
            await self._read(request, caller, named, access)
        else:
            raise NotFound("POST to /topics/TOPIC publishes, and GET on /topics/FILTER subscribes")

    async def _publish(self, request: HttpRequest, caller: Caller, named: str) -> Object:
        query, headers = Query(request.scope["query_string"], ("id", "topic")), request.headers
        if len(topics := query.all("topic") + [named] * bool(named)) != 1:
            raise InvalidParams("name one topic, as in POST /topics/a/b")
        if headers.get("content-encoding", "identity") != "identity":
            raise InvalidParams("an event is kept as it is sent, so send it with no Content-Encoding")
        event_id = query.get("id") or headers.get("idempotency-key", "")
        payload, content_type = await request.body(), headers.get("content-type", "")
        return facts_of(await self._topics.publish(caller, topics[0], payload, content_type, id=event_id))

    async def _read(self, request: HttpRequest, caller: Caller, named: str, access: Access) -> None:
        query = Query(request.scope["query_string"], _READING)
        if named.endswith("/"):  # Its client took the rest for a fragment.
            raise InvalidParams("write # as %23 in a URL; a filter that does end in a slash goes in `?filter=`")
        filters, name = query.all("filter") + [named] * bool(named), query.get("group")
        after = wire.read_start(request.headers.get("last-event-id") or query.get("after"))
        wait, limit = (
            query.seconds("wait", MAX_WAIT, or_zero=True),
            query.count("limit", 0 if "wait" in query else 1, PAGE),
        )
        given = {"timeout": query.seconds("timeout", MAX_TIMEOUT), "attempts": query.count("attempts", 1, MAX_ATTEMPTS)}
        terms = {key: it for key, it in given.items() if it}
        if name is not None:
            with await self._topics.join(
                caller, name, filters, after, 1 if limit is None else limit, **terms
            ) as member:
                await self._serve_member(request, member, wait, access)
            return
        if terms:
            raise InvalidParams("`timeout` and `attempts` are for a `group`")
        with await self._topics.subscribe(caller, filters, after) as reading:
            if wait is None:
                await _stream(request, self._frames(reading, limit or PAGE), access)
            else:
                events = await self._page(request, reading, limit or PAGE, wait) if limit != 0 else []
                await _answer(request, {"events": list(map(wire.written, events)), "position": reading.position})

    async def _frames(self, reading: Subscription, limit: int) -> AsyncGenerator[bytes, None]:
        yield wire.position_frame(told := reading.position)
        yield b""  # From the first heartbeat on, the stream watches for its client to leave.
        while True:
            self._require_running()
            if events := await reading.next(limit):
                told, frames = events[-1].position, self._framer.frames(events)
                events.clear()  # Only the frames are held while the client is slow.
                await self._site.take_turn(reading.caller)
                yield frames
            else:
                yield b"" if told == reading.position else wire.position_frame(told := reading.position)

    async def _page(self, request: HttpRequest, reading: Subscription, limit: int, wait: float) -> list[Event]:
        deadline = asyncio.get_running_loop().time() + wait
        while not (events := await reading.read(limit)):
            if not reading.idle:
                await asyncio.sleep(0)
            elif self.draining or not await _before(deadline, reading.sleep()):
                break
            await request.check_credential()
        return events

    async def _serve_member(self, request: HttpRequest, member: Member, wait: float | None, access: Access) -> None:
        member.group.require_sound()
        with _watching(request, member) as gone:
            if wait is None:
                await _stream(request, self._attempts(request, member, gone), access)
            else:
                handed = await self._take(request, member, gone, asyncio.get_running_loop().time() + wait)
                await _answer(request, {"events": list(map(wire.written_attempt, handed))})

    async def _take(
        self, request: HttpRequest, member: Member, gone: asyncio.Future[None], deadline: float
    ) -> list[Handed]:
        while member.window and not (gone.done() or self.draining):
            if handed := await member.read():
                return handed
            if not await _before(deadline, member.wait()):
                break
            await request.check_credential()
        return []

    async def _attempts(
        self, request: HttpRequest, member: Member, gone: asyncio.Future[None]
    ) -> AsyncGenerator[bytes, None]:
        """They have no ids, since the group knows where it is."""
        while not gone.done():
            self._require_running()
            await self._site.take_turn(member.subscription.caller)
            await request.check_credential()
            handed = await member.read()
            yield b"".join(sse.data_frame(json.encode(wire.written_attempt(it))) for it in handed)
            if not (handed or gone.done()):
                await member.wait()

    def _require_running(self) -> None:
        if self.draining:
            raise ShuttingDown("Sova is restarting; subscribe again, with Last-Event-ID")

    async def _group(self, request: HttpRequest, caller: Caller, name: str) -> Object:
        groups, owner = self._topics.groups, Query(request.scope["query_string"], ("owner",)).get("owner")
        if owner not in (None, caller.owner):
            standing.require_admin(caller)
        if not name and request.method == "GET":
            await groups.catch_up(with_leases=True)
            whose = owner if caller.standing is Standing.ADMIN else caller.owner
            return {"groups": [it.outline() for it in groups.all.values() if whose in (None, it.terms.owner)]}
        await groups.catch_up_on(owner or caller.owner, name)
        group = groups.get(owner or caller.owner, name)
        if request.method == "GET":
            return group.outline() | {"dead": [it.position for it in await group.dead()]}
        if request.method == "POST":
            asked = wire.read_settlement(await request.json())
            await group.settle(asked.ack, asked.retry)
            if asked.resume:
                await group.resume()
        elif request.method == "DELETE":
            async with self._site.audit.changing(caller=caller.owner, action="remove_group", group=group.record.id):
                await groups.remove(group)
        else:
            raise NotFound("a group takes GET, POST and DELETE")
        return group.outline()


async def _answer(request: HttpRequest, body: Object) -> None:
    await request.respond(200, json.encode(body), headers=_NO_STORE)


async def _stream(request: HttpRequest, frames: AsyncGenerator[bytes, None], access: Access) -> None:
    try:
        async with aclosing(frames):
            await request.stream(frames)
    except Exception as failure:  # noqa: BLE001 - the stream ends here
        with suppress(TimeoutError):
            await request.write(sse.error_frame(wire.error_body(explained(failure, access))), more=False)


async def _before(deadline: float, waiting: Awaitable[None]) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await waiting
        return asyncio.get_running_loop().time() < deadline
    return False


@contextmanager
def _watching(request: HttpRequest, member: Member) -> Iterator[asyncio.Future[None]]:
    """Resolves when the client has gone, so that nothing more is leased to it, and what it holds goes to others."""
    gone = asyncio.ensure_future(request.disconnected())
    gone.add_done_callback(lambda _: member.subscription.wake())
    try:
        yield gone
    finally:
        if gone.done():
            member.give_back()
        gone.cancel()
