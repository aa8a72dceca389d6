"""Keeps the public agents published at an operator's CAPIF core, and withdraws them at the end."""

import asyncio
import logging
from contextlib import suppress
from urllib.parse import quote

from msgspec import Struct
from yarl import URL

from sova import formats
from sova.directory.listings import Listing
from sova.discovery.directories import asking, invoking
from sova.discovery.directories.registering import Registering
from sova.discovery.window import PAGE, WORLD, Window
from sova.formats import capif
from sova.formats.writing import present
from sova.infrastructure.driver import Declined, DriverError
from sova.infrastructure.network.operator import Answer, Line, OAuth, segment
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.settings import BadSetting
from sova.net.address import HttpUrl
from sova.net.tls import ClientTls

log = logging.getLogger(__name__)

MAX_SERVICES = 1000
"""In one answer, and at one core. CAPIF has no pages."""
MAX_LISTING_BYTES = 16 * 1024 * 1024
"""Of what the core has from this node, which it gives in one answer."""
RECHECK, RETRY, FAREWELL = 600.0, 15.0, 5.0
"""Seconds: between looks at a core, after a failure, and for withdrawing."""


class Publishing(Registering, frozen=True, kw_only=True):
    url: HttpUrl | None = None
    """The API root of the operator's core. Without it nothing is announced."""
    apf: str = ""
    """The id of the publishing function, as the operator gave it."""
    aef: str = "sova"
    """The id of the exposing function. Sova deletes what else the core has under both ids, so give each node
    its own.
    """
    oauth: OAuth | None = None
    """Client credentials, with which Sova gets access tokens for the core."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities, and `cert` and `key` for mutual TLS, at the core."""

    def __post_init__(self) -> None:
        if bool(self.url) != bool(self.apf):
            raise BadSetting(("apf" if self.url else "url",), "give both `url` and `apf` to announce, or neither")


def service(window: Window, listing: Listing, base: str, aef: str) -> Object:
    name = listing.record.name
    about = invoking.offered(window, listing, f"{base}/capif/agents/{quote(name, safe='')}/{capif.VERSION}")
    about.name, about.version, about.facts = name, capif.VERSION, None
    written = formats.named("capif").write(about)
    written["aefProfiles"][0]["aefId"] = aef
    return written


class Announcer:
    def __init__(self, window: Window, settings: Publishing) -> None:
        self._window, self._settings = window, settings
        self._line = Line(window.client, settings.tls, settings.oauth, limit=MAX_LISTING_BYTES)
        self._sent: dict[str, Object] = {}
        """By name. A core may add to what it is sent, so its own copy is no guide to what has changed."""

    async def run(self) -> None:
        try:
            while True:
                try:
                    cursor = await self._window.directory.registry.feed.latest()
                    await self._reconcile(await self._wanted())
                    await self._until_changed(cursor)
                except (DriverError, SovaError) as error:
                    log.warning("cannot announce to the CAPIF core, and will try again: %s", error)
                    await asyncio.sleep(RETRY)
        finally:
            if not self._window.carries_on("capif"):
                await self._withdraw()

    async def _withdraw(self) -> None:
        try:
            async with asyncio.timeout(FAREWELL):
                await self._reconcile({})
        except (DriverError, TimeoutError) as error:
            log.warning("agents may be left at the CAPIF core: %s", str(error) or "it took too long")

    async def _wanted(self) -> dict[str, Object]:
        window, wanted = self._window, dict[str, Object]()
        async for listing in window.public():
            if len(wanted) == MAX_SERVICES:
                log.warning("only the first %d public agents are announced to the CAPIF core", MAX_SERVICES)
                break
            if listing.callable:
                described = service(window, listing, window.site.base_url({}), self._settings.aef)
                wanted[described.pop("apiId")] = described
        return wanted

    async def _until_changed(self, cursor: int) -> None:
        directory = self._window.directory
        with suppress(TimeoutError):
            async with asyncio.timeout(RECHECK):
                while not directory.registry.feed.closed:
                    changes, cursor, _ = await directory.listings.changes(cursor, PAGE, WORLD, wait=RECHECK)
                    if any(it.kind not in ("facts", "up", "down") for it in changes):
                        return
                await asyncio.Future()

    async def _reconcile(self, wanted: dict[str, Object]) -> None:
        """One that the core refuses does not keep the others from it."""
        steps: list[tuple[str, str, Object | None]] = []
        self._sent = {name: it for name, it in self._sent.items() if name in wanted}
        for it in (await self._ask("GET")).read(list[_Published]):
            if {profile.aef_id for profile in it.aef_profiles} == {self._settings.aef}:
                if (described := wanted.pop(it.api_name, None)) is None:
                    steps.insert(0, ("DELETE", it.api_id, None))
                elif self._sent.get(it.api_name) != described:
                    steps.append(("PUT", it.api_id, described))
        failure = None
        for method, key, body in [*steps, *(("POST", "", it) for it in wanted.values())]:
            try:
                await self._ask(method, key, body and body | present({"apiId": key}))
            except Declined as error:
                failure = error
            else:
                self._sent |= {body["apiName"]: body} if body else {}
        if failure:
            raise failure

    async def _ask(self, method: str, key: str = "", body: Object | None = None) -> Answer:
        path = f"/published-apis/v1/{segment(self._settings.apf)}/service-apis{key and f'/{segment(key)}'}"
        url, bear = asking.beneath(URL(str(self._settings.url)), path), (404,) if method in ("GET", "DELETE") else ()
        answer = await self._line.ask(method, url, body, bear=bear)
        return answer._replace(body=[]) if answer.status == 404 else answer


class _Profile(Struct, rename="camel"):
    aef_id: str


class _Published(Struct, rename="camel"):
    api_name: str
    api_id: str
    aef_profiles: list[_Profile] = []
