"""What callers and agents say to each other.

The store keeps these types as JSON under their field names, so renaming a field needs a migration.
`unknown` holds the fields that a peer sent and Sova has no name for; they are passed on.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct

from sova.model.json import Object


class Value(Struct, omit_defaults=True, gc=False):
    """Plain data. It holds no cycles, so the garbage collector need not visit it."""


class Role(StrEnum):
    USER = "user"
    AGENT = "agent"


class Part(Value):
    """Exactly one of `text`, `raw`, `url` and `data` is set. `data` may be set to None."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    media_type: str = ""
    filename: str = ""
    metadata: Object | None = None
    unknown: Object | None = None


class Message(Value):
    id: str = ""
    role: Role = Role.USER
    parts: list[Part] = []
    context_id: str = ""
    task_id: str = ""
    reference_task_ids: Sequence[str] = ()
    extensions: Sequence[str] = ()
    metadata: Object | None = None
    unknown: Object | None = None


class Artifact(Value):
    id: str = ""
    parts: list[Part] = []
    name: str = ""
    description: str = ""
    extensions: Sequence[str] = ()
    metadata: Object | None = None
    unknown: Object | None = None


class Request(Value):
    """A message, with everything that travels with it to the agent."""

    message: Message
    accepted_output_modes: Sequence[str] = ()
    extensions: Sequence[str] = ()
    """The URIs of the extensions that the caller asks for."""
    trace: dict[str, str] | None = None
    """The trace context, by header name."""
    metadata: Object | None = None
    unknown: Object | None = None
    unknown_options: Object | None = None
