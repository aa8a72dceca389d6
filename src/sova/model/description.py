"""What an agent says about itself."""

from collections.abc import Sequence

from sova.model.content import Value
from sova.model.json import Object


class Skill(Value):
    id: str = ""
    name: str = ""
    description: str = ""
    tags: Sequence[str] = ()
    examples: Sequence[str] = ()
    input_modes: Sequence[str] = ()
    output_modes: Sequence[str] = ()
    unknown: Object | None = None


class Extension(Value):
    uri: str
    description: str = ""
    required: bool = False
    params: Object | None = None


class Provider(Value):
    organization: str = ""
    url: str = ""


class Description(Value):
    """It holds no address of the agent, so all of it may be shown to callers."""

    name: str
    description: str = ""
    version: str = ""
    provider: Provider | None = None
    documentation_url: str = ""
    icon_url: str = ""
    input_modes: Sequence[str] = ()
    output_modes: Sequence[str] = ()
    skills: Sequence[Skill] = ()
    extensions: Sequence[Extension] = ()
    streams: bool = False
    has_extended: bool = False
    """The agent tells more to callers who have proved who they are."""
    unknown: Object | None = None
