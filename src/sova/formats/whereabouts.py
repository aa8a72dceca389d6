"""An agent's address, in a format that has no field for one because its own server gives it out."""

from sova.formats.reader import Node
from sova.formats.writing import uri
from sova.model.description import Description, Interface
from sova.model.json import Object

KEY = "x-sova-url"


def given(node: Node, protocol: str) -> list[Interface]:
    return [Interface(node.url(KEY), protocol)]


def field(description: Description, protocol: str) -> Object:
    """The field that `given` reads, or nothing."""
    urls = (uri(it.url) for it in description.interfaces if it.protocol == protocol)
    return {KEY: url} if (url := next(filter(None, urls), "")) else {}
