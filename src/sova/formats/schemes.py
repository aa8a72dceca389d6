"""Security schemes, which A2A, OpenAPI, WoT and ANP all spell nearly alike."""

from collections.abc import Iterator, Sequence

from sova.formats.reader import Node, clipped, fold
from sova.formats.writing import present, uri
from sova.model.description import Authentication
from sova.model.json import Object

WRAPPERS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
"""OpenAPI's types, and the field that holds each in A2A 1.0."""

_SYNONYMS = {"openidconnect": "oidc", "mutualtls": "mtls", "oauth": "oauth2", "jwt": "bearer"}
_NONE = ("", "none", "nosec", "combo", "auto")


def hint(scheme: str, name: str = "", location: str = "", url: str = "") -> list[Authentication]:
    """Empty for a scheme that asks for nothing."""
    scheme = _SYNONYMS.get(fold(scheme), fold(scheme).removeprefix("sova:"))
    if scheme != "apikey":
        name = location = ""
    return [] if scheme in _NONE else [Authentication(scheme, clipped(name, 200), location.lower(), url)]


def read(definitions: Node) -> list[Authentication]:
    """From an object of named schemes."""
    return [it for _, node in definitions.members() for it in read_one(node)]


def read_one(node: Node) -> Iterator[Authentication]:
    kind = node.text("type")
    for name, wrapper in WRAPPERS.items():
        if node.has(wrapper):
            kind, node = name, node.child(wrapper)
    scheme = node.text("scheme")
    # A hint's URL is written as that of the client credentials flow, so another flow's must not pass for it.
    own = node.child("flows").child("clientCredentials") if node.has("flows") else node
    token_url = own.url("tokenUrl", "token") if own.peek("flow") in (None, "client", "application") else ""
    own.skip(*["flow"] if token_url else [])
    yield from hint(
        scheme if kind.lower() in ("", "http") else kind,
        node.text("name", "apiKeyHeader"),
        node.text("in", "location"),
        node.url("openIdConnectUrl") or token_url,
    )
    for named in node.texts("schemes", lone=True):
        header = node.text("apiKeyHeader")
        yield from hint(named, header, header and "header")


def skip_requirements(node: Node, *names: str) -> None:
    """Hints stand for single schemes. Scopes, and schemes that go together, stay unread and so count as lost."""
    for name in names:
        listed = node.peek(name)
        if type(listed) is list and all(type(it) is str for it in listed):  # As in WoT, where all of them apply.
            listed = [dict.fromkeys(listed)]
        if type(listed) is not list or all(map(_is_plain, listed)):
            node.skip(name)


def _is_plain(requirement: object) -> bool:
    named = requirement.get("schemes", requirement) if type(requirement) is dict else None
    return type(named) is dict and len(named) < 2 and all(it in (None, [], {}, {"list": []}) for it in named.values())


def as_openapi(hints: Sequence[Authentication]) -> dict[str, Object]:
    """Named schemes. A hint that lacks what its type requires is left out."""
    return {name: scheme for name, it in by_name(hints).items() if (scheme := _as_openapi(it))}


def _as_openapi(it: Authentication) -> Object | None:
    if it.scheme == "apikey":
        is_whole = it.name and it.location in ("header", "query", "cookie")
        return {"type": "apiKey", "name": it.name, "in": it.location} if is_whole else None
    if it.scheme == "oauth2":
        flows = {"clientCredentials": {"tokenUrl": uri(it.url), "scopes": {}}} if uri(it.url) else {}
        return {"type": "oauth2", "flows": flows}
    if it.scheme == "oidc":
        return {"type": "openIdConnect", "openIdConnectUrl": uri(it.url)} if uri(it.url) else None
    if it.scheme == "mtls":
        return {"type": "mutualTLS"}
    return {"type": "http", "scheme": it.scheme} if it.scheme in ("basic", "bearer", "digest", "didwba") else None


def as_definitions(hints: Sequence[Authentication]) -> dict[str, Object]:
    """As WoT and ANP have them."""
    return {
        name: present({"scheme": it.scheme, "name": it.name, "in": it.location, "token": uri(it.url)})
        for name, it in by_name(hints).items()
    }


def by_name(hints: Sequence[Authentication]) -> dict[str, Authentication]:
    named: dict[str, Authentication] = {}
    for index, it in enumerate(hints, 1):
        name = it.scheme if it.scheme.isascii() and it.scheme.isalnum() else "scheme"
        named[f"{name}-{index}" if name in named else name] = it
    return named
