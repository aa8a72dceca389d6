"""Service API descriptions of 3GPP's CAPIF (TS 29.222). Each operation on a resource is a skill."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from sova.formats import calling, facts
from sova.formats.reader import MAX_URL_LENGTH, Node
from sova.formats.registry import MAX_WAYS, Format, Match, read_as
from sova.formats.writing import endpoint, keyed, present, uri
from sova.model.description import Authentication, Description, Interface, Skill
from sova.model.json import Object
from sova.net.address import is_loopback

VERSION, PROTOCOL, DATA_FORMAT, ASKED = "v1", "HTTP_1_1", "JSON", "REQUEST_RESPONSE"

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_SCHEMES = {"OAUTH": "oauth2", "PKI": "mtls", "PSK": "psk"}


class _Operation(NamedTuple):
    skill: Skill
    method: str
    path: str


def _recognise(service: Node) -> Match:
    return Match.MARKED if service.has("apiName") and not service.has("name", "title", "info") else Match.NO


def _chosen(service: Node) -> tuple[Node, Node]:
    """The first profile that Sova can call, or else the first, and the last version that it lists."""
    profile = min(service.children("aefProfiles"), key=lambda it: _protocol(it) != "http", default=Node({}))
    return profile, next(reversed(profile.children("versions")), Node({}))


def _protocol(profile: Node) -> str:
    """A profile names one version of HTTP. Sova speaks 1.1 to it, whichever that is."""
    named, data = profile.text("protocol").lower() or "http", profile.text("dataFormat").lower() or "json"
    spoken = "http" if named.startswith("http") else named
    return profile.text("x-sova-protocol") or (spoken if data == "json" else f"{spoken}+{data}")


def _roots(profile: Node) -> Iterator[str]:
    """No field has the scheme. CAPIF requires TLS, so only port 80 and loopback are taken to lack it."""
    if domain := profile.url("domainName"):
        yield domain.rstrip("/") if "://" in domain else f"https://{domain}"
    for it in profile.children("interfaceDescriptions"):
        host, port = it.url("fqdn", "ipv4Addr", "ipv6Addr"), it.peek("port")
        it.skip("port", "securityMethods")
        scheme = "http" if port == 80 or is_loopback(host) else "https"
        at = f":{port}" if type(port) is int and port not in (80, 443) else ""
        if host:
            yield f"{scheme}://{f'[{host}]' if ':' in host else host}{at}{it.url('apiPrefix').rstrip('/')}"


def _stem(name: str, version: str) -> str:
    """What TS 29.122, 5.2.4 puts between the API root and a resource."""
    return f"/{quote(name[:MAX_URL_LENGTH], safe='')}/{quote(version[:MAX_URL_LENGTH], safe='')}"


def _operations(name: str, version: Node) -> Iterator[_Operation]:
    stem = _stem(name, version.text("apiVersion"))
    for resource in version.children("resources"):
        # Many publishers give the whole path, though the field is for what follows the version.
        path = "/" + resource.url("uri").removeprefix(stem).lstrip("/")
        if custom := resource.text("custOpName"):
            path = f"{path.rstrip('/')}/{custom}"
        yield from _of(resource, resource.text("resourceName") or path, path, custom and "POST")
        for it in resource.children("custOperations"):
            yield from _of(it, it.text("custOpName"), f"{path.rstrip('/')}/{it.text('custOpName')}", "POST")
    for it in version.children("custOperations"):
        yield from _of(it, it.text("custOpName"), f"/{it.text('custOpName')}", "POST")


def _of(holder: Node, title: str, path: str, default: str) -> Iterator[_Operation]:
    holder.skip("commType")
    methods = [it for it in dict.fromkeys(holder.texts("operations") or [default]) if it in _METHODS]
    for method in methods or [""]:
        key = f"{method.lower()}_{title}" if len(methods) > 1 else title
        yield _Operation(Skill(key, key, holder.text("description")), method, path)


def _read(service: Node) -> list[Description]:
    name, (profile, version) = service.required("apiName"), _chosen(service)
    profile.skip("aefId")
    number = version.text("apiVersion")
    urls = [f"{root}{_stem(name, number)}" for root in islice(_roots(profile), MAX_WAYS + 1)]
    foreign = profile.url("x-sova-url")
    return [
        Description(
            name,
            service.text("description"),
            number,
            skills=[it.skill for it in _operations(name, version)],
            identifier=service.text("apiId"),
            tags=list(filter(None, [service.text("serviceAPICategory")])),
            interfaces=[Interface(it, _protocol(profile)) for it in ([foreign] if foreign else urls)],
            authentication=[Authentication(_SCHEMES.get(it, it.lower())) for it in profile.texts("securityMethods")],
        )
    ]


def callable_form(service: Object) -> Object:
    """As OpenAPI if it has operations on JSON over HTTP. CAPIF gives no schemas, so any object may be a body."""
    [about] = read_as("capif", node := Node(service))
    if not about.interfaces or about.interfaces[0].protocol != "http":
        return service
    paths: dict[str, Object] = {}
    for skill, method, path in _operations(about.name, _chosen(node)[1]):
        if method:
            takes = None if method in ("GET", "DELETE") else {"type": "object"}
            paths.setdefault(path, {})[method.lower()] = calling.operation(skill.id, skill.description, takes)
    return calling.as_openapi(about, service, paths) if paths else service


def _interface(url: str, prefix: str) -> Object:
    parts = urlsplit(uri(url))
    host, kind = parts.hostname or "", "fqdn"
    with suppress(ValueError):
        kind = f"ipv{ipaddress.ip_address(host).version}Addr"
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return {kind: host or "agent.invalid", "port": port} | present({"apiPrefix": prefix})


def _write(description: Description) -> Object:
    where, version = endpoint(description, "http"), description.version or VERSION
    path, stem = urlsplit(uri(where.url)).path, _stem(description.name, version)
    is_native = where.protocol == "http" and path.endswith(stem)
    resources = [
        {"resourceName": it.id, "commType": ASKED, "uri": f"/{quote(it.id, safe='')}"}
        | present({"operations": is_native and ["POST"], "description": it.description})
        for it in keyed(description.skills)
    ]
    methods = {it: name for name, it in _SCHEMES.items()} | {"bearer": "OAUTH"}
    secured = [methods[it.scheme] for it in description.authentication if it.scheme in methods]
    profile = {
        "aefId": "sova",
        "versions": [present({"apiVersion": version, "resources": resources})],
        "protocol": PROTOCOL,
        "dataFormat": DATA_FORMAT,
        "securityMethods": list(dict.fromkeys(secured)),
        "interfaceDescriptions": [_interface(where.url, path.removesuffix(stem) if is_native else "")],
        "x-sova-url": not is_native and where.url,
        "x-sova-protocol": not is_native and (where.protocol or "unknown"),
    }
    service = {
        "apiName": description.name,
        "apiId": description.identifier,
        "description": description.description,
        "serviceAPICategory": next(iter(description.tags), ""),
        "aefProfiles": [present(profile)],
    }
    return present(service) | facts.field(description)


FORMAT = Format("CAPIF service API description", _recognise, _read, _write)
