"""The Thing Description that Sova gives an agent. Every form in it leads to Sova."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from sova.formats import wot
from sova.formats.wot import ACTIONS, EVENTS, PROPERTIES
from sova.model.description import Authentication, Description, Interface, Skill
from sova.model.json import Object
from sova.protocols.talk import ANSWER, OWN_TALK, SAID, TALK
from sova.protocols.wot import NAME
from sova.protocols.wot.wire import lmos
from sova.protocols.wot.wire.actions import Action
from sova.protocols.wot.wire.content import CBOR, JSON

URN = "urn:sova:agent:"
ASYNCHRONOUS = "/async"

_TALK = {
    "title": "Talk",
    "description": "Sends the agent any message. With `taskId`, it answers the agent's question.",
    "input": SAID,
    "output": ANSWER,
}
_SUBSCRIBE = {EVENTS: ["subscribeevent", "unsubscribeevent"], PROPERTIES: ["observeproperty", "unobserveproperty"]}


class Place(NamedTuple):
    """Where a binding other than HTTP serves the agent."""

    url: str
    security: Object | None
    """The scheme by which a caller is known there, unless it needs none."""


class Places(NamedTuple):
    agent: str
    """Its address over HTTP, which is A2A's."""
    authentication: Sequence[Authentication]
    """Any one will do."""
    coap: Place | None = None
    mqtt: Place | None = None


def kind_of(skill: Skill, *, of_thing: bool) -> str:
    """Any other agent's skill may be tagged `event` too."""
    return wot.kind_of(skill) if of_thing else ACTIONS


def describe(name: str, about: Description, places: Places, *, is_thing: bool, synchronous: bool = True) -> Object:
    base = f"{places.agent}/{NAME}"
    head = replace(about, identifier=URN + name, interfaces=[Interface(f"{base}/", NAME)], skills=())
    head.name, head.authentication = about.name or name, places.authentication
    head.tags = [it for it in about.tags if it != "ThingDirectory"]  # Its links are not shown.
    thing, forms = wot.FORMAT.write(head), _Forms(base, places, synchronous)
    definitions = thing["securityDefinitions"]
    if "bearer" in definitions:
        definitions["bearer"] |= {"in": "header", "name": "Authorization", "format": "opaque"}
    for binding, place in (("coap", places.coap), ("mqtt", places.mqtt)):
        if place:
            definitions[binding] = place.security or {"scheme": "nosec"}
    offers: dict[str, Object] = {PROPERTIES: {}, ACTIONS: {}, EVENTS: {}}
    for skill in about.skills:
        kind = kind_of(skill, of_thing=is_thing)
        if (key := wot.name_of(skill) if is_thing else skill.id) and key not in offers[kind]:
            offers[kind][key] = forms.added(kind, key, _affordance(kind, skill, is_thing))
    if (talk := OWN_TALK if TALK in offers[ACTIONS] else TALK) not in offers[ACTIONS]:
        offers[ACTIONS][talk] = forms.added(ACTIONS, talk, _TALK)
    thing |= {kind: it for kind, it in offers.items() if it} | {"security": [thing["security"]]}
    if whole := forms.of_all(offers):
        thing["forms"] = whole
    if not is_thing:
        a2a = {"sova:protocol": "a2a", "sova:binding": "JSONRPC", "sova:version": "1.0"}
        thing["links"] = [{"rel": "alternate", "href": places.agent, **a2a}]
    return thing


def _affordance(kind: str, skill: Skill, is_thing: bool) -> Object:
    offer = wot.affordance(kind, skill)
    if kind != ACTIONS:
        return offer
    action = Action.of(skill, of_thing=is_thing)
    return (
        offer | ({} if action.takes_arguments else {"input": SAID}) | ({} if action.gives_value else {"output": ANSWER})
    )


class _Forms:
    """HTTP comes first, because a consumer takes the first form that it can use."""

    def __init__(self, base: str, places: Places, synchronous: bool) -> None:
        self._base, self._places, self._synchronous = base, places, synchronous
        self._socket = {"href": f"ws{base.removeprefix('http')}", "subprotocol": lmos.SUBPROTOCOL}

    def added(self, kind: str, name: str, offer: Object) -> Object:
        path = f"/{kind}/{quote(name, safe='')}"
        names = [it for it in offer.get("uriVariables", ()) if it.replace("-", "_").isidentifier()]
        href = f"{path}{{?{','.join(names)}}}" if names else path
        if kind == ACTIONS:
            forms = self._asking(href, ["invokeaction"]) if self._synchronous else self._starting(path, href)
            forms.append(self._socket | {"op": ["invokeaction", "queryaction", "cancelaction"]})
            if not self._synchronous:
                offer = offer | {"uriVariables": offer.get("uriVariables", {}) | {"taskId": {"type": "string"}}}
            elif (mqtt := self._places.mqtt) and not names:
                topic = {"href": f"{mqtt.url}{path}", "mqv:qos": "1"}
                forms.append(topic | {"op": ["invokeaction"], "security": ["mqtt"]})
            return offer | {"synchronous": self._synchronous, "forms": forms}
        ops = []
        if kind == PROPERTIES:
            ops = [
                op for op, but in (("readproperty", "writeOnly"), ("writeproperty", "readOnly")) if not offer.get(but)
            ]
        forms = self._asking(href, ops) if ops else []
        if kind == EVENTS or offer.get(wot.OBSERVABLE):
            forms += self._listening(path, href.removeprefix(path), _SUBSCRIBE[kind])
            ops = [*ops, *_SUBSCRIBE[kind]]
        return offer | {"forms": [*forms, self._socket | {"op": ops or ["readproperty"]}]}

    def of_all(self, offers: dict[str, Object]) -> list[Object]:
        forms = []
        if offers[PROPERTIES]:
            forms += self._asking(f"/{PROPERTIES}", ["readallproperties", "writemultipleproperties"])
            forms.append(self._socket | {"op": ["writemultipleproperties"]})
        if offers[EVENTS]:
            forms.append(self._socket | {"op": ["subscribeallevents", "unsubscribeallevents"]})
        return forms

    def _asking(self, href: str, ops: list[str]) -> list[Object]:
        forms: list[Object] = [{"href": self._base + href, "op": ops, "contentType": it} for it in (JSON, CBOR)]
        if coap := self._places.coap:
            forms += [it | {"href": coap.url + href, "security": ["coap"]} for it in forms]
        return forms

    def _starting(self, path: str, href: str) -> list[Object]:
        start, status = self._base + ASYNCHRONOUS + href, f"{self._base}{path}/{{taskId}}"
        return [
            *({"href": start, "op": ["invokeaction"], "contentType": it} for it in (JSON, CBOR)),
            {"href": status, "op": ["queryaction"], "htv:methodName": "GET"},
            {"href": status, "op": ["cancelaction"], "htv:methodName": "DELETE"},
        ]

    def _listening(self, path: str, query: str, ops: list[str]) -> list[Object]:
        forms: list[Object] = [
            {"href": f"{self._base}{path}/{way}{query}", "op": ops, "subprotocol": way} for way in ("longpoll", "sse")
        ]
        if coap := self._places.coap:
            href = f"{coap.url}{path}/observe{query}"
            forms.append({"href": href, "op": ops, "subprotocol": "cov:observe", "security": ["coap"]})
        return forms
