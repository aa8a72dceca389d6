"""The `options` of an agent that is a model server."""

from typing import Any

from sova.model import json
from sova.model.settings import BadSetting, Settings


class OpenAiOptions(Settings, frozen=True, kw_only=True):
    model: str = ""
    """By default, the only one that the server has."""
    system: str = ""
    """A prompt that comes before every conversation."""
    parameters: dict[str, Any] = {}
    """Defaults for each request, such as `temperature`."""
    description: str = ""
    """What search knows of the agent."""

    def __post_init__(self) -> None:
        for name in self.parameters.keys() & {"model", "messages", "stream"}:
            raise BadSetting(("parameters", name), "Sova sets this itself; see `model` and `system`")
        try:
            json.encode(self.parameters)
        except TypeError:
            raise BadSetting(("parameters",), "these must be plain JSON values") from None
