"""A server as MCP clients of both eras meet it."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

from yarl import URL

from sova.doctor.findings import Finding, Findings, counted, note, ok, problem, warning
from sova.doctor.visit import Answer, Visitor
from sova.formats.mcp import SSE
from sova.model.description import Description
from sova.model.errors import NothingThere, SovaError
from sova.model.json import Object
from sova.net.address import is_loopback
from sova.protocols.mcp.outbound.http import POST
from sova.protocols.mcp.outbound.link import addressed
from sova.protocols.mcp.wire import headers, rpc

Describe = Callable[[URL, Object], Awaitable[Description]]
"""Sova's own probe of a URL, with these `options`."""

METADATA = "/.well-known/oauth-protected-resource"
MAX_NAMED = 5
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_HARMLESS = "server/discover"


async def findings(visitor: Visitor, describe: Describe) -> Findings:
    """None, if there is no sign of MCP."""
    url, first = visitor.url, await _knock(visitor, visitor.url)
    if url.path == "/" and first.status in (404, 405):
        first = await _knock(visitor, url := visitor.beneath("/mcp"))
    is_named = url.path.rstrip("/").endswith("mcp")
    if first.status == 421:
        yield problem(f"it refuses the name {url.host}", "add that to the server's allowed hosts")
        return
    if is_named and (moved := first.redirection(url.path)):
        yield moved
    if first.wants_credential:
        if is_named or "resource_metadata" in first.headers.get("WWW-Authenticate", ""):
            async for it in _sign_in(visitor, url, first):
                yield it
        return
    try:
        about = await describe(visitor.url, {})
    except NothingThere:
        return
    interface = about.interfaces[0]
    yield ok(f"{about.name!r} answers in {interface.version}, with {counted(len(about.skills), 'tool')}")
    if interface.binding == SSE:
        yield warning("it has only the HTTP+SSE transport, which is deprecated", "serve Streamable HTTP")
    elif url != visitor.url:
        yield note(f"it is at {url.path}", "give clients that whole URL, since they do not look for it")
    if interface.version == rpc.STATELESS:
        try:
            yield ok(f"older clients get {(await describe(url, {'handshake': True})).interfaces[0].version}")
        except SovaError as error:
            text = f"clients from before {rpc.STATELESS} cannot connect: {error}"
            yield warning(text, "serve both eras, or put it behind Sova")
    for it in _tools(about):
        yield it
    if visitor.credentials and (refusal := await _knock(visitor.stranger, url)).wants_credential:
        async for it in _sign_in(visitor.stranger, url, refusal, needed=False):
            yield it
    elif is_loopback(url.host or "") and interface.binding != SSE:
        foreign = await _knock(visitor, url, {"Origin": "https://elsewhere.invalid"})
        if foreign.status == first.status:
            yield warning("it ignores `Origin`, so a web page may call it", "answer a foreign one with 403")


async def _knock(visitor: Visitor, url: URL, more: dict[str, str] | None = None) -> Answer:
    body = rpc.request(1, _HARMLESS, addressed({}, 1, rpc.Client()))
    return await visitor.ask("POST", url, POST | headers.mirrored(_HARMLESS, {}) | (more or {}), body)


def _tools(about: Description) -> Iterator[Finding]:
    def named(names: list[str]) -> str:
        return ", ".join(map(repr, names[:MAX_NAMED])) + " and more" * (len(names) > MAX_NAMED)

    if bad := [it.id for it in about.skills if (it.input_schema or {}).get("type") != "object"]:
        text = f"the `inputSchema` of {named(bad)} is not of type object, so strict clients refuse the whole list"
        yield problem(text, 'write {"type": "object"}, even for a tool with no arguments')
    if bad := [it.id for it in about.skills if not _TOOL_NAME.fullmatch(it.id)]:
        yield warning(f"hosts may refuse the name {named(bad)}", "use up to 128 letters, digits and _ - .")
    if bad := [name for name, count in Counter(it.id for it in about.skills).items() if count > 1]:
        yield problem(f"several tools are named {named(bad)}", "give each its own name")


async def _sign_in(visitor: Visitor, url: URL, refusal: Answer, *, needed: bool = True) -> Findings:
    """How a client with no token finds out where to get one: RFC 9728."""
    if visitor.credentials:
        yield problem(f"it refuses the credential with {refusal.gist}", "check it")
    elif needed:
        yield problem(f"it gives {refusal.gist}", "give a credential with --key or --header, to try the rest")
    challenge = refusal.headers.get("WWW-Authenticate", "")
    if refusal.status == 401 and not challenge:
        yield warning("its 401 has no `WWW-Authenticate`", 'send `Bearer resource_metadata="URL"` in that')
    places = [url.with_path(METADATA + url.raw_path.rstrip("/"), encoded=True), url.with_path(METADATA)]
    with suppress(ValueError):
        if pointer := re.search(r'resource_metadata="(https?://[^"\s]+)"', challenge):
            places = [URL(pointer[1])]
    for place in places:
        with suppress(SovaError):
            if "resource" in (about := (await visitor.stranger.ask("GET", place)).object):
                break
    else:
        text = f"there is no metadata at {places[0].with_query(None)}, so a client cannot find where to sign in"
        yield warning(text, "serve it, unless every caller is handed a token")
        return
    if not f"{url.with_query(None)}/".startswith(f"{str(about['resource']).rstrip('/')}/"):
        text = f"its metadata is for {about['resource']!r}, and clients refuse that of another address"
        yield problem(text, "have `resource` name the address that callers use; behind Sova, that is `public_url`")
    elif about.get("authorization_servers"):
        yield ok("a client with no token is told where to sign in")
