"""Recognising a document, and reading it."""

from sova.formats.reader import Node, Unusable
from sova.model import json
from sova.model.description import Description, Interface, Skill


def read(data: bytes) -> list[Description]:
    """The agents that a document describes. Raises Unusable, which names the field."""
    value = json.decode(data)
    if type(value) is not dict:
        raise Unusable("the document is not an object")
    card = Node(value)
    skills = [
        Skill(it.text("id"), it.text("name"), it.text("description"), it.texts("tags"), it.texts("examples"))
        for it in card.children("skills")
    ]
    urls = filter(None, (it.url("url") for it in (*card.children("supportedInterfaces"), card)))
    return [
        Description(
            card.required("name"),
            card.text("description"),
            card.text("version"),
            skills=skills,
            interfaces=[Interface(url, "a2a", "JSONRPC") for url in urls],
            format="a2a",
            original=data,
        )
    ]
