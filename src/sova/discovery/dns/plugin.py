from collections.abc import AsyncGenerator
from contextlib import aclosing

from sova.discovery.crawler import Crawler
from sova.discovery.dns import settings as given
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.target import Target
from sova.discovery.window import Window
from sova.model.errors import NotFound
from sova.net.asgi import HttpRequest
from sova.telemetry import Access


class Dns(Mechanism):
    Finding = given.Finding
    Publishing = given.Publishing

    def applies(self, target: Target) -> bool:
        return target.url is not None and target.url.path_qs == "/"

    async def find(
        self, target: Target, crawler: Crawler, options: given.Finding
    ) -> AsyncGenerator[Sighting | Lead, None]:
        from sova.discovery.dns import aid, anr, dns_aid
        from sova.discovery.dns.finding import Search, together

        if target.url is None:
            raise NotFound("DNS is searched by domain")
        search = Search(target.url.origin(), crawler, options)
        schemes = {"aid": aid.find, "dns-aid": dns_aid.find, "dn-anr": anr.find, "ard": dns_aid.find_catalogs}
        async with aclosing(together((it, schemes[it](search)) for it in dict.fromkeys(options.schemes))) as results:
            async for result in results:
                yield result

    async def publish(self, window: Window, settings: given.Publishing) -> None:
        if settings.server is not None:
            from sova.discovery.dns.update import keep_in_step

            await keep_in_step(window, settings)

    async def serve(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        from sova.discovery.dns.serving import serve

        await serve(request, path, window, self.settings, access)
