"""A Thing's own description, as the ways to reach each thing that it offers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from yarl import URL

from sova import formats
from sova.formats import wot
from sova.formats.openapi import essence, is_json
from sova.formats.parsing import parse
from sova.formats.reader import Node, Unusable
from sova.formats.wot import ACTIONS, EVENTS, PROPERTIES
from sova.model.description import Description, Skill
from sova.model.errors import InvalidParams
from sova.protocols.wot import NAME
from sova.protocols.wot.wire import lmos
from sova.protocols.wot.wire.content import JSON, is_cbor
from sova.protocols.wot.wire.template import expand

INVOKE, READ, WRITE = "invokeaction", "readproperty", "writeproperty"
SUBSCRIBE, OBSERVE = "subscribeevent", "observeproperty"
HTTP, LMOS, COAP, MQTT = TRANSPORTS = ("http", "lmos", "coap", "mqtt")
"""Best first. MQTT brings no output back."""
MAX_FORMS = 32
"""Read for one affordance."""

_DEFAULT_OPS = {ACTIONS: [INVOKE], PROPERTIES: [READ, WRITE], EVENTS: [SUBSCRIBE]}
_METHODS = {INVOKE: "POST", WRITE: "PUT"}
_SCHEMES = {"http": HTTP, "https": HTTP, "ws": LMOS, "wss": LMOS, "coap": COAP, "mqtt": MQTT, "mqtts": MQTT}
_SUBPROTOCOLS = {HTTP: ("", "sse", "longpoll"), LMOS: (lmos.SUBPROTOCOL,), COAP: ("", "cov:observe"), MQTT: ("",)}
_OWN_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection", "upgrade", "expect", "te")


class Form(NamedTuple):
    transport: str
    origin: URL
    target: str
    """The path and query, as a template. No variable can change the origin."""
    method: str
    content_type: str = JSON
    response_type: str = JSON
    subprotocol: str = ""
    headers: Mapping[str, str] = {}
    topic: str = ""
    retain: bool = False

    def url(self, variables: Mapping[str, Any]) -> URL:
        """Raises InvalidParams."""
        try:
            url = URL(f"{self.origin}{expand(self.target, variables)}")
        except ValueError:
            url = URL()
        if (url.scheme, url.raw_authority) != (self.origin.scheme, self.origin.raw_authority):
            raise InvalidParams("these arguments make no address at the thing")
        return url.with_fragment(None) if url.fragment else url


class Affordance(NamedTuple):
    kind: str
    name: str
    skill: Skill
    forms: Mapping[str, list[Form]]
    """By operation, best first."""
    takes_input: bool
    synchronous: bool


class Thing(NamedTuple):
    description: Description
    id: str
    skills: Mapping[str, Affordance]


def read_thing(data: bytes, source: URL, place: Callable[[URL], URL], *, moved: bool = False) -> Thing:
    """`place` says where an origin that the document names really is. A Thing that has `moved` is at `source`'s.

    Raises Unusable.
    """
    value = parse(data)
    description = formats.read_value(value)[0]
    node = Node(value if type(value) is dict else {})
    if description.format != NAME or not node.has("title") or node.mentions("@type", "ThingModel"):
        raise Unusable("it is not a Thing Description")
    description.original = data
    base = _joined(source.with_query(None), node.url("base"))
    if moved:
        place = _moving(description, source, place)
    skills = {}
    for kind, key, offer, skill in wot.offers_of(node):
        forms: dict[str, list[Form]] = {}
        for each in offer.children("forms")[:MAX_FORMS]:
            for op in each.texts("op", lone=True) or _DEFAULT_OPS[kind]:
                if form := _form(each, op, base, place):
                    forms.setdefault(op, []).append(form)
        for op, but in ((READ, "writeOnly"), (WRITE, "readOnly")):
            if offer.peek(but) is True:
                forms.pop(op, None)
        ranked = {op: sorted(it, key=_rank) for op, it in forms.items()}
        skills[skill.id] = Affordance(kind, key, skill, ranked, offer.has("input"), offer.peek("synchronous") is True)
    return Thing(description, description.identifier or str(source.with_query(None)), skills)


def transport_of(url: URL) -> str:
    return _SCHEMES.get(url.scheme, HTTP)


def _moving(description: Description, to: URL, place: Callable[[URL], URL]) -> Callable[[URL], URL]:
    named = [_joined(to, it.url) for it in description.interfaces if it.protocol == NAME]
    old = next((it.origin() for it in named if it.host and transport_of(it) == transport_of(to)), None)
    return lambda origin: to.origin() if origin == old else place(origin)


def _rank(form: Form) -> tuple[bool, bool, bool]:
    """A long poll misses what happens between two polls."""
    media_type = essence(form.content_type)
    return not is_json(media_type), not is_cbor(media_type), form.subprotocol != "sse"


def _joined(base: URL, reference: str) -> URL:
    """As RFC 3986 has it, for any scheme."""
    try:
        url = URL(reference)
        if url.scheme:
            return url
        joined = URL(f"http://{base.raw_authority}{base.raw_path_qs}", encoded=True).join(url)
        return URL(f"{base.scheme}://{joined.raw_authority}{joined.raw_path_qs}", encoded=True)
    except ValueError:
        return URL()


def _form(node: Node, op: str, base: URL, place: Callable[[URL], URL]) -> Form | None:
    """None for one that Sova cannot use."""
    fixed, brace, template = wot.href_of(node).partition("{")
    url, subprotocol = _joined(base, fixed), node.text("subprotocol")
    transport = _SCHEMES.get(url.scheme, "")
    if transport == HTTP and subprotocol == lmos.SUBPROTOCOL:
        transport = LMOS
    if not (transport and url.host and subprotocol in _SUBPROTOCOLS[transport]):
        return None
    method = node.text("htv:methodName", "cov:method").upper() or _METHODS.get(op, "GET")
    if op == WRITE and method == "GET":  # One form for both, whose method was meant for reading.
        method = "GET" if node.texts("op", lone=True) == [WRITE] else "PUT"
    content_type = node.text("contentType") or JSON
    response_type = node.child("response").text("contentType") or content_type
    if not (method.isalpha() and _is_line(method + content_type + response_type)):
        return None
    try:
        origin = URL.build(scheme=url.scheme, host=url.host, port=url.explicit_port)
    except ValueError:
        return None
    path = url.raw_path if urlsplit(str(url)).path else ""  # `{/name}` may follow a bare origin.
    target = path + (f"?{url.raw_query_string}" if url.raw_query_string or fixed.endswith("?") else "")
    return Form(
        transport,
        place(origin),
        target + brace + template,
        method,
        content_type,
        response_type,
        subprotocol,
        _headers(node),
        node.text("mqv:topic" if op in _METHODS else "mqv:filter"),
        node.peek("mqv:retain") is True,
    )


def _headers(form: Node) -> dict[str, str]:
    given = form.peek("htv:headers")
    nodes = [Node(given)] if type(given) is dict else form.children("htv:headers")
    pairs = ((it.text("htv:fieldName"), it.text("htv:fieldValue")) for it in nodes)
    return {
        name: value
        for name, value in pairs
        if name.replace("-", "").isalnum() and _is_line(name + value) and name.lower() not in _OWN_HEADERS
    }


def _is_line(text: str) -> bool:
    return text.isascii() and text.isprintable()
