"""Checks by implementations that Sova did not write."""

from a2a.compat.v0_3 import types as v03
from a2a.types import AgentCard
from google.protobuf.json_format import ParseDict


def check(name, document):
    if name == "a2a":
        card = ParseDict(document, AgentCard())  # Refuses unknown fields.
        assert card.name and card.description and card.version and card.supported_interfaces and card.skills
        assert all(it.id and it.name and it.description and it.tags for it in card.skills)
    elif name == "a2a-0.3":
        assert v03.AgentCard.model_validate(document).url
