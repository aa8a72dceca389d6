"""The `options` of an agent that is a model server."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import field

from sova.directory.settings import Document
from sova.model import json
from sova.model.errors import CallerFault
from sova.model.settings import BadSetting, Settings


class Parameters(dict[str, Any]):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, Mapping):
            raise ValueError("expected `name: value` lines")
        for name in value.keys() & {"model", "messages", "stream"}:
            raise BadSetting((name,), "Sova sets this itself; see `model` and `system`")
        try:
            return cls(json.decode(bytes(Document.parse(value))))  # YAML has its own kinds of number.
        except (CallerFault, TypeError):
            raise ValueError("expected values that JSON can hold") from None


class OpenAiOptions(Settings, frozen=True, kw_only=True):
    model: str = ""
    """The model to ask for. By default, the only one that the server has."""
    system: str = ""
    """A prompt that comes before every conversation, and before the caller's own."""
    parameters: Parameters = field(default_factory=Parameters)
    """Defaults for each request, such as `temperature`."""
    description: str = ""
    """What callers and search are told that it does. By default, the model's name."""
