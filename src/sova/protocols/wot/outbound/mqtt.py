"""Forms over MQTT. An action is a message to a topic, and nothing comes back.

A description chooses the topics, so Sova's own login at a broker is never used here: it can read callers' requests.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from yarl import URL

from sova.model.errors import InvalidAgentResponse, NothingThere, OutcomeUnknown, Unreachable, Unsupported
from sova.net.mqtt import Broker, BrokerUrl, Login, Message, is_topic
from sova.protocols.wot.outbound.transport import Order, Reply, Transport
from sova.protocols.wot.wire.content import JSON, Content
from sova.protocols.wot.wire.forms import OBSERVE, READ

MAX_UNREAD = 64
"""Messages. Past that, the broker is made to wait."""


class Mqtt(Transport):
    async def fetch(self, url: URL) -> bytes:
        if (content := await self._retained(url, _topic(url), JSON)) is None:
            raise NothingThere("its broker has no description retained at that topic")
        return content.body

    async def ping(self, url: URL) -> None:
        async with self._broker(url, "#"):
            return

    async def perform(self, order: Order) -> AsyncGenerator[Reply, None]:
        form, topic = order.form, order.form.topic or _topic(order.url)
        if order.op == READ:
            if (content := await self._retained(order.url, topic, form.response_type)) is None:
                raise Unreachable("its broker has no value of that property; it must be retained, or else observed")
        else:
            body, media_type = order.content
            async with self._broker(order.url, topic) as broker:
                post = broker.post(Message(topic, body, content_type=media_type, retain=form.retain), resend=False)
                if not (await post.taken or form.retain):
                    raise Unreachable("nobody listens for it at its broker")
            content = Content()
        yield Reply(content)

    def follow(self, order: Order) -> AsyncGenerator[Content | None, None]:
        topic = order.form.topic or _topic(order.url)
        return self._messages(order.url, topic, order.form.response_type, retained=order.op == OBSERVE)

    async def _retained(self, url: URL, topic: str, media_type: str) -> Content | None:
        """Or else the next, if it comes soon."""
        async with aclosing(self._messages(url, topic, media_type, retained=True)) as messages:
            await anext(messages)
            try:
                async with asyncio.timeout(self.home.route.connect_timeout / 2):
                    return await anext(messages)
            except TimeoutError:
                return None

    async def _messages(
        self, url: URL, topic: str, media_type: str, *, retained: bool
    ) -> AsyncGenerator[Content | None, None]:
        unread: asyncio.Queue[Message | None] = asyncio.Queue()
        room = asyncio.Semaphore(MAX_UNREAD)

        async def take(message: Message) -> None:
            await room.acquire()
            unread.put_nowait(message)

        async with self._broker(url, topic) as broker:
            broker.on_change.append(lambda: unread.put_nowait(None))
            broker.subscribe(topic, take, retained=retained)
            await broker.caught_up()
            yield None
            while message := await unread.get():
                room.release()
                if message.oversized:
                    raise InvalidAgentResponse("the thing's message is too large")
                yield Content(message.payload, message.content_type or media_type)
            raise OutcomeUnknown("the connection to its broker broke")

    @asynccontextmanager
    async def _broker(self, url: URL, topic: str) -> AsyncIterator[Broker]:
        """Callers' requests and keys lie beneath `$`, so only a Thing that an operator has named may lead there."""
        if not is_topic(topic.replace("+", "-").replace("#", "-")) or (
            topic[0] == "$" and not self.home.route.trusts(url)
        ):
            raise Unsupported("the thing's form names no topic that Sova may use")
        home, at = self.home, BrokerUrl.of(url)
        login, vet = Login(url=at), None
        if home.route.trusts(url):
            options, tls = home.options, home.settings.tls if at.encrypted else None
            login = Login(url=at, username=options.username, password=options.password, tls=tls)
        else:
            vet = home.reach.client.vetted_address
        broker = Broker(login, f"sova-{secrets.token_hex(8)}", vet=vet, quiet=True)
        broker.start()
        try:
            await broker.reached()
            yield broker
        finally:
            await broker.close()


def _topic(url: URL) -> str:
    """As it is written, which is how node-wot reads it."""
    return url.raw_path.removeprefix("/")
