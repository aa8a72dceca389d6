"""Group channels as topics. Nothing crosses unless `slim.channels` names it, and no channel without MLS is joined."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

import slim_bindings as slim

from sova.background import Background
from sova.exchange.topics.content import facts_of
from sova.exchange.topics.settings import Crossing
from sova.model.call import Caller
from sova.model.errors import CallerFault, Unavailable, Unreachable
from sova.protocols.a2a.slim.inbound import CLIENT, SlimShown
from sova.protocols.a2a.slim.link import FAILURES, App, Link, briefly, cause, native
from sova.protocols.site import Site, explained
from sova.protocols.slim import ChannelSettings, SlimName, SlimSettings
from sova.store.topics import Event, Heading
from sova.telemetry import Access

log = logging.getLogger(__name__)

KIND = "slim"
DUTY = "slim channels"
LOOK_EVERY = 1.0
RETRIES, RETRY_EVERY = 4, timedelta(seconds=0.5)
"""Of each message in a channel that Sova opens, invitations too."""
_SENDER = "slim-peer-subject"
"""The library writes this metadata from the sender's MLS credential."""
_UNTYPED = "msg"
"""The library's payload type for a message that was given none."""


class Channels:
    def __init__(self, site: Site, link: Link, settings: SlimSettings) -> None:
        self._site, self._link, self._name = site, link, settings.name_of(f"{settings.id}.topics")
        self._channels = {name: _Channel(site, link, name, it) for name, it in settings.channels.items()}
        self._work = Background()

    async def start(self) -> None:
        await self._set_outlets()
        self._site.topics.on_configure.append(self._set_outlets)
        attend = partial(self._site.topics.outlets.run_during, KIND, self._keep_up)
        self._work.spawn(self._site.cluster.lead(DUTY, attend))

    async def _set_outlets(self) -> None:
        giving = ((name, it, it.settings) for name, it in self._channels.items() if it.settings.give)
        wanted = {name: (Crossing(topics=its.give, caller=its.caller), it) for name, it, its in giving}
        await self._site.topics.set_outlets(KIND, wanted)

    async def _keep_up(self) -> None:
        while True:
            with suppress(Unreachable):  # It is said where agents are served.
                await self._attend(await self._link.join(self._name))
            await asyncio.sleep(LOOK_EVERY)

    async def _attend(self, app: App) -> None:
        """Until the link is made anew, or the issuer's keys change."""
        work = Background()
        try:
            work.spawn(self._accept(app, work))
            for channel in self._channels.values():
                if channel.settings.members:
                    work.spawn(channel.moderate(app))
            while self._link.is_current(app):  # noqa: ASYNC110
                await asyncio.sleep(LOOK_EVERY)
        finally:
            await work.close()
            await asyncio.gather(*(it.leave(app) for it in self._channels.values()))

    async def _accept(self, app: App, work: Background) -> None:
        awaited = {it.settings.name: it for it in self._channels.values() if not it.settings.members}
        while True:
            try:
                session = await app.native.listen_for_session_async(None)
                config, channel = session.config(), awaited.get(_name(session.destination()))
            except FAILURES:
                await asyncio.sleep(LOOK_EVERY)
                continue
            if channel and config.session_type is slim.SessionType.GROUP and config.mls_settings is not None:
                work.spawn(channel.follow(app, session))
            else:
                await briefly(app.native.delete_session_and_wait_async(session))

    async def close(self) -> None:
        await self._work.close()


class _Channel:
    batch = 32

    def __init__(self, site: Site, link: Link, name: str, settings: ChannelSettings) -> None:
        self.settings, self._site, self._link, self._origin = settings, site, link, f"{KIND} {name}"
        self._session: slim.Session | None = None
        self._given, self._problem = 0, ""

    async def moderate(self, app: App) -> None:
        mls = slim.MlsSettings(header_integrity_validation_percent=100, max_seen_control_message_ids_size=None)
        config = slim.SessionConfig(
            session_type=slim.SessionType.GROUP,
            max_retries=RETRIES,
            interval=RETRY_EVERY,
            metadata={},
            mls_settings=mls,
        )
        while True:
            with suppress(*FAILURES):
                session = await app.native.create_session_and_wait_async(config, native(self.settings.name))
                async with asyncio.TaskGroup() as group:
                    inviting = group.create_task(self._invite(app, session))
                    await self.follow(app, session)
                    inviting.cancel()
            await asyncio.sleep(LOOK_EVERY)

    async def _invite(self, app: App, session: slim.Session) -> None:
        while True:
            for member in self.settings.members:
                with suppress(*FAILURES):  # It is away, and is asked again.
                    known = {_name(it.name): it for it in await session.participants_list_async()}.get(member)
                    if known is None or known.status is not slim.ParticipantStatus.ONLINE:
                        if known:
                            await briefly(session.remove_and_wait_async(known.name))
                        if app.connection is not None:
                            await app.native.set_route_async(native(member), app.connection)
                        await session.invite_and_wait_async(native(member))
            await asyncio.sleep(LOOK_EVERY)

    async def follow(self, app: App, session: slim.Session) -> None:
        """Until the session ends. A later one replaces it, since a moderator that restarts does not end its last."""
        earlier, self._session = self._session, session
        if earlier:
            await briefly(app.native.delete_session_and_wait_async(earlier))
        while self._session is session:
            try:
                message = await session.get_message_async(None)
            except FAILURES as error:  # Most tell of one member or one message.
                if "closed" in cause(error) and self._session is session:
                    self._session = None
                continue
            if self.settings.take:
                await self._take(message)

    async def leave(self, app: App) -> None:
        if session := self._session:
            self._session = None
            await briefly(app.native.delete_session_and_wait_async(session))

    async def _take(self, message: slim.ReceivedMessage) -> None:
        site, context, access = self._site, message.context, Access.start("topics", CLIENT)
        access.operation, access.visit.carrier = "publish", context.metadata
        proved = partial(self._link.identity.caller, site.gate, context.metadata.get(_SENDER), self.settings.caller)
        kind = "" if context.payload_type == _UNTYPED else context.payload_type
        event = self.settings.take, message.payload, kind, context.metadata.get("id", ""), self._origin
        try:
            while True:
                try:
                    caller, _ = await site.let_in(SlimShown(self.settings.name, {}, b"", proved), access)
                    await (await site.topics.submit(caller, *event))
                    return
                except Unavailable as refusal:
                    await asyncio.sleep(refusal.retry_after)
        except CallerFault as error:
            if self._problem != (reason := explained(error, access).reason):  # A channel has no way to answer.
                log.warning("a message in the SLIM channel %s was not published: %s", self.settings.name, reason)
            self._problem = reason
        finally:
            site.telemetry.finish(access)

    def skips(self, event: Event | Heading) -> bool:
        return event.origin == self._origin

    async def deliver(self, caller: Caller, events: Sequence[Event]) -> None:
        try:
            session = self._session
            present = await session.participants_list_async() if session else []
            if session is None or sum(it.status is slim.ParticipantStatus.ONLINE for it in present) < 2:
                raise Unreachable("Sova is not in the channel, or nobody else is")
            for event in (it for it in events if it.position > self._given):
                facts = {name: str(it) for name, it in facts_of(event).items()} | (event.trace or {})
                await session.publish_and_wait_async(event.payload, event.content_type or None, facts)
                self._given = event.position
        except FAILURES as error:
            raise Unreachable(f"the channel did not take an event: {cause(error)}") from None


def _name(name: slim.Name) -> SlimName:
    return SlimName("/".join(name.components()))
