"""One repository of a registry, through the OCI distribution API."""

import base64
import dataclasses
import re
from typing import NamedTuple, Self

from yarl import URL

from sova.discovery.crawler import Crawler, Page
from sova.discovery.images import oci
from sova.discovery.images.settings import ImageOptions
from sova.discovery.robots import Robots
from sova.formats.reader import Node
from sova.model.errors import InvalidParams, NotFound, Unreachable
from sova.net.address import HttpUrl, is_loopback
from sova.net.client import Route

MAX_TOKEN_BYTES = 1024 * 1024

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(rf"([^/]+)/({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({oci.DIGEST.pattern}))?", re.A)
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_ACCEPT = {"Accept": ", ".join(oci.INDEXES + oci.MANIFESTS)}


class Reference(NamedTuple):
    host: str
    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """No registry is assumed, since anyone may own the same short name in another."""
        match = _REFERENCE.fullmatch(text)
        if not match or not re.fullmatch(r"localhost|[\w-]+\.[\w.-]+|[\w.-]+:[0-9]{1,5}", match[1]):
            raise InvalidParams("name an image with its registry and in small letters: registry.example/team/agent:1")
        return cls(match[1], match[2], match[3] or "latest", match[4] or "")


class _Puller(Crawler):
    async def robots(self, url: URL) -> Robots:
        """Pulling an image that the operator named is not crawling, at its token server or its storage either."""
        return Robots("")


class Registry(oci.Blobs):
    def __init__(self, image: Reference, crawler: Crawler, options: ImageOptions) -> None:
        try:
            origin = URL(HttpUrl.parse(f"https://{image.host}"))
        except ValueError:
            raise InvalidParams("its registry's host or port cannot be one") from None
        is_local = is_loopback(origin.host or "")
        if options.plain_http or (is_local and origin.explicit_port and not crawler.route.tls):
            origin = origin.with_scheme("http")
        if origin.scheme == "http" and not is_local and (options.password or crawler.route.credentials):
            raise InvalidParams("credentials are sent only over TLS; remove them, or `plain_http`")
        self._image, self._options, self._origin = image, options, origin
        self._puller = _Puller(crawler.client, dataclasses.replace(crawler.route, trusts=self._is_own))
        self._shown: dict[str, str] = {}
        self.is_secure = origin.scheme == "https"

    def _is_own(self, url: URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._origin.scheme, self._origin.host, self._origin.port)

    async def root(self) -> bytes:
        page = await self._get("manifests", self._image.digest or self._image.tag)
        self.is_secure = page.secure
        digest = self._image.digest or page.headers.get("Docker-Content-Digest", "")
        oci.decoded(page.body, oci.Manifest, "manifest")  # First, since the digest of an older kind never fits.
        return oci.verified(page.body, digest) if oci.DIGEST.fullmatch(digest) else page.body

    async def fetch(self, it: oci.Descriptor) -> bytes:
        is_manifest = it.media_type in oci.INDEXES + oci.MANIFESTS
        return (await self._get("manifests" if is_manifest else "blobs", it.digest)).body

    async def _get(self, kind: str, name: str) -> Page:
        url = self._origin.with_path(f"/v2/{self._image.repository}/{kind}/{name}")
        page = await self._puller.request("GET", url, _ACCEPT | self._shown)
        if page and page.status == 401 and self._is_own(page.url):
            self._shown = await self._answer(page.headers.get("WWW-Authenticate", ""))
            page = await self._puller.request("GET", url, _ACCEPT | self._shown)
        return self._granted(page, "the registry")

    def _granted(self, page: Page | None, who: str) -> Page:
        assert page is not None
        if page.status in (401, 403):
            advice = "check" if self._options.password else "if the image is private, give"
            raise Unreachable(f"{who} refuses access; {advice} `username` and `password`")
        if page.status == 404:
            raise NotFound("the registry has no such image, or lacks a part of it")
        if page.status != 200:
            raise Unreachable(f"{who} answered with HTTP status {page.status}")
        return page

    async def _answer(self, challenge: str) -> dict[str, str]:
        options = self._options
        secret = base64.b64encode(f"{options.username}:{options.password}".encode()).decode()
        basic = {"Authorization": f"Basic {secret}"} if options.password else {}
        if not challenge.lower().startswith("bearer "):
            return basic
        asked = {it[1].lower(): it[2] or it[3] or "" for it in _PARAMETER.finditer(challenge[:4096])}
        try:
            realm = URL(HttpUrl.parse(asked.get("realm", "")))
        except ValueError:
            raise Unreachable("the registry names no usable token server") from None
        if basic and not self._may_see_password(realm):
            problem = f"the registry asks for the password to be sent to {realm.origin()}"
            raise Unreachable(f"{problem}; if that is right, give it as `token_server`")
        query = {"service": asked.get("service", ""), "scope": f"repository:{self._image.repository}:pull"}
        tls = self._puller.route.tls
        puller = _Puller(self._puller.client, Route(self._may_see_password, tls=tls))
        page = await puller.request("GET", realm.update_query(query), basic, limit=MAX_TOKEN_BYTES)
        answer = self._granted(page, "the registry's token server").json()
        token = Node(answer if type(answer) is dict else {}).text("token", "access_token")
        if not re.fullmatch("[!-~]+", token):
            raise Unreachable("the registry's token server gave no token")
        return {"Authorization": f"Bearer {token}"}

    def _may_see_password(self, url: URL) -> bool:
        named = self._options.token_server
        is_beside = url.host == self._origin.host and url.scheme in ("https", self._origin.scheme)
        return is_beside or bool(named and url.origin() == URL(named).origin())
