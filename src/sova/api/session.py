"""`/api/session`: signing in to the console. These routes come before the gate, since most show no credential yet."""

from collections.abc import Awaitable, Callable
from html import escape
from typing import NamedTuple

import msgspec

from sova.console import server as console
from sova.model import json
from sova.model.call import Caller, Standing
from sova.model.errors import ConfigError, Forbidden, InvalidParams, NotFound, SovaError, Unauthenticated
from sova.model.json import Object
from sova.net.asgi import BadCredential, Headers, HttpRequest, headers_of, status_of
from sova.protocols.site import Site
from sova.security.identity import openid
from sova.security.sessions import LINK, SESSION, Credential
from sova.telemetry import Access

PATH = "/api/session"
CALLBACK = f"{PATH}/oidc/callback"
MAX_BODY_BYTES = 20_000
"""Room for the longest JWT."""
_PRIVATE = ((b"cache-control", b"no-store"), *console.HEADERS)


class Visit:
    def __init__(self, site: Site, request: HttpRequest, access: Access, headers: Headers) -> None:
        self.site, self.request, self.access, self._headers = site, request, access, [*_PRIVATE, *headers]
        self.sessions, self.identities = site.gate.sessions, site.gate.identities
        self.browser = self.sessions.browser(site.base_url(request.headers), request.method, request.headers)
        self.shown = site.shown(request, access)

    async def answer(self, status: int, body: Object, *headers: tuple[bytes, bytes]) -> None:
        await self.request.respond(status, json.encode(body), headers=[*self._headers, *headers])

    async def redirect(self, url: str, *headers: tuple[bytes, bytes]) -> None:
        await self.request.respond(303, b"", console.HTML, [*self._headers, (b"location", url.encode()), *headers])

    def about(self, caller: Caller) -> Object:
        self.access.caller = caller.owner
        return {"caller": caller.owner, "admin": caller.standing is Standing.ADMIN} | self.ways()

    def ways(self) -> Object:
        return {"sign_in": {"oidc": list(self.identities.signing_in())}}

    async def start(self, credential: Credential, way: str) -> tuple[str, Caller]:
        """It takes the place of the browser's earlier session."""
        token, caller = await self.sessions.start(SESSION, credential, self.shown)
        await self.sessions.end(self.browser.token)
        self.site.audit.note("session.started", caller=caller.owner, by=way, client=self.access.client)
        return token, caller

    async def refuse(self, error: SovaError, *, as_page: bool) -> None:
        self.access.error = error.reason
        if as_page:
            page = _FAILED.format(escape(str(error)), escape(self.browser.base_url + console.PATH))
            await self.request.respond(status_of(error), page.encode(), console.HTML, self._headers)
        else:
            problem = {"error": {"reason": error.reason, "message": str(error)}}
            await self.answer(status_of(error), problem | self.ways(), *headers_of(error))


async def show_session(visit: Visit) -> None:
    """Says who is signed in to the console. A 401 has the ways to `sign_in` too."""
    browser = visit.browser
    if "authorization" in visit.request.headers:
        caller = await visit.site.identify(visit.request, visit.access)
    elif browser.token:
        browser.require_proof()
        caller = await visit.sessions.caller(browser.token, visit.shown)
    else:
        raise Unauthenticated("nobody is signed in; give a key, or run `sova console` for a link")
    await visit.answer(200, visit.about(caller))


async def start_session(visit: Visit) -> None:
    """Signs a browser in with a `key`, which may be an issuer's bearer token, or with a `link`.

    Sets the cookie, and gives the `csrf` to send with it as `X-Sova-CSRF`. That is never given again.
    """
    browser, request = visit.browser, visit.request
    browser.require_own_page()
    is_short = 0 < int(request.headers.get("content-length", 0)) <= MAX_BODY_BYTES
    match json.decode(await request.raw_body()) if is_short else None:
        case {"key": str(key), **rest} if not rest:
            token, caller = await visit.start(visit.sessions.credential(key), "key")
        case {"link": str(link), **rest} if not rest:
            token, caller = await visit.start(await visit.sessions.redeem(link), "link")
        case _:
            raise InvalidParams('send {"key": "..."} or {"link": "..."}, with a Content-Length')
    cookie = browser.session_cookie.header(token, SESSION.life)
    await visit.answer(200, visit.about(caller) | {"csrf": browser.csrf(token)}, cookie)


async def end_session(visit: Visit) -> None:
    """Signs out, on every node and for every copy of the cookie."""
    browser = visit.browser
    if not browser.token:
        raise Unauthenticated("there is no session's cookie in this request")
    browser.require_proof()
    if ended := await visit.sessions.end(browser.token):
        visit.access.caller = ended.owner
        visit.site.audit.note("session.ended", caller=ended.owner, client=visit.access.client)
    await visit.answer(200, visit.ways(), browser.session_cookie.header("", 0))


async def make_link(visit: Visit) -> None:
    """Makes a link that signs one browser in as this caller, once, within two minutes."""
    caller = await visit.site.identify(visit.request, visit.access)
    scheme, _, secret = visit.request.headers.get("authorization", "").partition(" ")
    if not secret:
        raise Unauthenticated("a link stands for a key; send `Authorization: Bearer KEY`")
    if scheme.lower() != "bearer" or caller.grant or "sova-on-behalf-of" in visit.request.headers:
        raise Forbidden("a link is only for a caller that shows a key or a bearer token in its own right")
    token, _ = await visit.sessions.start(LINK, visit.sessions.credential(secret), visit.shown)
    visit.site.audit.note("session.link", caller=caller.owner, client=visit.access.client)
    await visit.answer(201, {"url": f"{visit.browser.base_url}{console.PATH}#link={token}", "expires_in": LINK.life})


async def begin_sign_in(visit: Visit) -> None:
    """Sends the browser to the issuer that `?issuer=NAME` names."""
    identities, browser = visit.identities, visit.browser
    if (issuer := identities.signing_in().get(visit.request.query().get("issuer", ""))) is None:
        raise NotFound("no issuer of that name has `sign_in` in `identity.issuers`")
    attempt = openid.Attempt.begin(issuer, browser.base_url + CALLBACK, now=identities.clock())
    sealed = visit.site.vault.seal(msgspec.json.encode(attempt)).hex()
    await visit.redirect(await attempt.url(identities.issuers), browser.attempt_cookie.header(sealed, openid.PATIENCE))


async def finish_sign_in(visit: Visit) -> None:
    """Takes the browser back from the issuer. Register this as the client's redirect URI."""
    identities, browser = visit.identities, visit.browser
    try:
        sealed = bytes.fromhex(browser.attempt_cookie.read(visit.request.headers))
        attempt = msgspec.json.decode(visit.site.vault.open(sealed), type=openid.Attempt)
    except (ConfigError, ValueError):
        raise BadCredential("this browser began no sign-in at this address, or took too long; begin again") from None
    bearer = await attempt.finish(identities.issuers, visit.request.query(), now=identities.clock())
    token, caller = await visit.start(Credential(bearer=bearer), "oidc")
    visit.access.caller = caller.owner
    cookies = browser.session_cookie.header(token, SESSION.life), browser.attempt_cookie.header("", 0)
    await visit.redirect(f"{browser.base_url}{console.PATH}#csrf={browser.csrf(token)}", *cookies)


class Route(NamedTuple):
    serve: Callable[[Visit], Awaitable[None]]
    openapi: Object | None = None
    audits_refusals: bool = False
    """The gate does it for the others."""
    status: int = 200


_PAGES: Object = {"responses": {status: {"content": {"text/html": {}}} for status in ("303", "4XX", "5XX")}}
_ISSUER = {"parameters": [{"name": "issuer", "in": "query", "required": True, "schema": {"type": "string"}}]}
_KEY_OR_LINK = {"schema": {"type": "object", "properties": {"key": {"type": "string"}, "link": {"type": "string"}}}}
ROUTES = {
    ("GET", PATH): Route(show_session),
    ("POST", PATH): Route(start_session, {"requestBody": {"content": {"application/json": _KEY_OR_LINK}}}, True),
    ("DELETE", PATH): Route(end_session),
    ("POST", f"{PATH}/links"): Route(make_link, status=201),
    ("GET", f"{PATH}/oidc"): Route(begin_sign_in, _ISSUER | _PAGES, status=303),
    ("GET", CALLBACK): Route(finish_sign_in, _PAGES, True, 303),
}


async def serve(route: Route, visit: Visit) -> None:
    visit.access.operation = route.serve.__name__
    await visit.site.hold_back_stranger()
    try:
        await route.serve(visit)
    except SovaError as error:
        if route.audits_refusals and isinstance(error, Unauthenticated | Forbidden):
            visit.site.audit.refused(str(error), visit.access.client)
        await visit.refuse(error, as_page=route.status == 303)


_FAILED = (
    '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
    '<meta name="viewport" content="width=device-width, initial-scale=1"><title>Not signed in</title></head>'
    '<body><main><h1>Not signed in</h1><p>The reason: {}.</p><p><a href="{}">Back to the console</a></p></main>'
    "</body></html>"
)
