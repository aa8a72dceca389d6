"""A service that is plain HTTP, restated as the OpenAPI document by which Sova can call it."""

from typing import Any

from sova.formats import facts, schemes
from sova.formats.writing import NO_VERSION, present, publisher
from sova.model.description import Description
from sova.model.json import Object

_SOURCE = "x-sova-source"


def as_openapi(about: Description, source: Object, paths: Object) -> Object:
    """Its server is the description's first interface, and it holds the document that it restates."""
    info = {"title": about.name, "version": about.version or NO_VERSION, "description": about.description}
    secured = schemes.as_openapi(about.authentication)
    rest = {
        "tags": [{"name": it} for it in about.tags],
        "components": secured and {"securitySchemes": secured},
    }
    return {
        "openapi": "3.1.0",
        "info": present(info | {"contact": present({"name": publisher(about)})}),
        "servers": [{"url": about.interfaces[0].url}],
        "paths": paths,
        **present(rest),
        **facts.field(about),
        _SOURCE: source,
    }


def operation(key: str, summary: str, takes: Object | None, gives: Object | None = None) -> Object:
    """With no `takes`, it has no body."""
    body = takes and {"required": True, "content": {"application/json": {"schema": takes}}}
    answer = present({"description": "Success.", "content": gives and {"application/json": {"schema": gives}}})
    return present({"operationId": key, "description": summary, "requestBody": body, "responses": {"200": answer}})


def source_of(document: Any) -> Any:
    """The document itself, unless it restates another."""
    return document.get(_SOURCE, document) if type(document) is dict and "openapi" in document else document
