"""The Agent Discovery Protocol 0.1: a domain's list of services."""

from collections.abc import Sequence

from sova.formats import facts
from sova.formats.reader import Node
from sova.formats.registry import Format, Match, each, finished
from sova.formats.writing import domain, endpoint, present, summary
from sova.model import json
from sova.model.description import Authentication, Description, Interface
from sova.model.json import Object

_VERSION = "agent_discovery_version"


def catalog(host: str, services: Sequence[Object]) -> Object:
    return {_VERSION: "0.1", "domain": host, "services": list(services)}


def _read(document: Node) -> list[Description]:
    document.skip(_VERSION)
    host = document.url("domain")
    return each(document, "services", lambda it: [_service(it, host)])


def _service(service: Node, host: str) -> Description:
    service.expect("description", "endpoint", "auth")
    service.skip(
        *(name for name, unsaid in (("governance", "none"), ("free_tier", False)) if service.peek(name) == unsaid)
    )
    auth = service.text("auth").lower()
    hint = Authentication("apikey", auth, "header") if auth.startswith("x-") else Authentication(auth)
    description = Description(
        service.required("name"),
        service.text("description"),
        interfaces=[Interface(service.url("endpoint"), service.text("protocol").lower() or "http")],
        authentication=[] if auth in ("", "none", "optional") else [hint],
    )
    finished(description, service).original = json.encode(catalog(host, [service.value]))  # Alone it is in no format.
    return description


def service(description: Description) -> Object:
    where, hint = endpoint(description, "a2a"), next(iter(description.authentication), Authentication("none"))
    cost = description.facts and description.facts.cost
    return {
        "name": description.name,
        "description": summary(description),
        "endpoint": where.url,
        **present({"protocol": where.protocol}),
        "auth": hint.name.lower() if hint.name.lower().startswith("x-") else hint.scheme,
        "governance": "none",
        "free_tier": bool(cost and cost.amount == 0),
    } | facts.field(description)


FORMAT = Format(
    "ADP document",
    lambda document: Match.MARKED if document.has(_VERSION) else Match.NO,
    _read,
    lambda description: catalog(domain(description), [service(description)]),
    gather=lambda documents: catalog(documents[0]["domain"], [it["services"][0] for it in documents]),
)
