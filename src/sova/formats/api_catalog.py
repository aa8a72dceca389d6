"""RFC 9727 API catalogues: a linkset that names each API and points to its description."""

from sova.formats.reader import Node, clipped
from sova.formats.registry import Format, Match, each
from sova.formats.writing import NOWHERE, endpoint, host, present, uri
from sova.model.description import Description, Interface, Link
from sova.model.json import Object


def _api(context: Node) -> list[Description]:
    anchor = context.url("anchor")
    described = context.children("service-desc", short="href")
    others = [it for name in ("item", "api-catalog", "service-meta") for it in context.children(name, short="href")]
    documents = context.children("service-doc", short="href")
    titles = (it.text("title").strip() for it in (*described, *documents))
    return [
        Description(
            next(filter(None, titles), "") or host(anchor) or context.required("anchor"),
            documentation_url=documents[0].url("href") if documents else "",
            # Where there are items, the anchor is the catalogue itself.
            interfaces=[] if context.has("item", "api-catalog") else [Interface(anchor, "http")],
            links=[Link(it.url("href"), it.text("type")) for it in (*described, *others)],
        )
    ]


def _write(description: Description) -> Object:
    def target(url: str, media_type: str = "") -> Object:
        return present({"href": uri(url), "type": media_type, "title": clipped(description.name, 200)})

    context = {
        "anchor": uri(endpoint(description, "http").url) or NOWHERE,
        "service-desc": [target(it.url, it.media_type) for it in description.links if uri(it.url)],
        "service-doc": uri(description.documentation_url) and [target(description.documentation_url)],
    }
    return {"linkset": [present(context)]}


FORMAT = Format(
    "API catalogue (RFC 9727)",
    lambda document: Match.MARKED if document.has("linkset") else Match.NO,
    lambda document: each(document, "linkset", _api),
    _write,
    "application/linkset+json",
    lambda documents: {"linkset": [it["linkset"][0] for it in documents]},
)
