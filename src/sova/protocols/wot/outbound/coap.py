"""Forms over CoAP, with Observe for events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from yarl import URL

from sova.model.errors import CallerFault, InvalidParams, NothingThere
from sova.net.coap.client import Remote, refusal
from sova.net.coap.request import Answer, Code, dotted
from sova.protocols.wot.outbound.transport import Home, Order, Reply, Transport
from sova.protocols.wot.wire.content import Content, content_format, media_type_of
from sova.protocols.wot.wire.forms import OBSERVE

_METHODS = {"GET": 1, "POST": 2, "PUT": 3, "DELETE": 4, "FETCH": 5, "PATCH": 6, "IPATCH": 7}


class Coap(Transport):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._remotes: dict[tuple[str | None, int | None], Remote] = {}

    async def fetch(self, url: URL) -> bytes:
        try:
            return self._content(await self._remote(url).request(Code.GET, url), "").body
        except CallerFault as error:
            raise NothingThere(str(error)) from None

    async def ping(self, url: URL) -> None:
        await self._remote(url).request(Code.GET, url.with_path("/.well-known/core"))

    async def perform(self, order: Order) -> AsyncGenerator[Reply, None]:
        form, content = order.form, order.content
        if form.method not in _METHODS:
            raise InvalidParams("the thing's form names a method that CoAP does not have")
        sent = content_format(content.media_type) if content.body else None
        answer = await self._remote(order.url).request(_METHODS[form.method], order.url, content.body, form=sent)
        if answer.code in (Code.NOT_FOUND, Code.METHOD_NOT_ALLOWED):  # It may be about a URI variable.
            raise InvalidParams(f"the thing answered {dotted(answer.code)}")
        yield Reply(self._content(answer, form.response_type))

    async def follow(self, order: Order) -> AsyncGenerator[Content | None, None]:
        """The first answer is the resource as it stands, which for an event is not a new occurrence."""
        async with aclosing(self._remote(order.url).observe(order.url)) as answers:
            subscribed = False
            async for answer in answers:
                content = self._content(answer, order.form.response_type)
                if not subscribed:
                    yield None
                if subscribed or (order.op == OBSERVE and content.body):
                    yield content
                subscribed = True

    def _content(self, answer: Answer, expected: str) -> Content:
        if not answer.ok:
            raise refusal(answer, self.home.words(answer.body))
        return Content(answer.body, expected if answer.format is None else media_type_of(answer.format))

    def _remote(self, url: URL) -> Remote:
        home, key = self.home, (url.raw_host, url.port)
        if key not in self._remotes:
            trusted = home.route.trusts(url)
            self._remotes[key] = Remote(
                url,
                home.reach.client,
                trusted=trusted,
                connect_timeout=home.route.connect_timeout,
                oscore=home.settings.auth.oscore if trusted else None,
                sequences=home.reach.sequences,
            )
        return self._remotes[key]
