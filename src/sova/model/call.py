"""Who is calling, and what they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from urllib.parse import quote

from sova.model.content import Request, Value


class Standing(Enum):
    ADMIN = auto()
    MEMBER = auto()
    """A caller named in the config or issued a key."""
    PEER = auto()
    """Another gateway."""
    ANONYMOUS = auto()
    LOCAL = auto()
    """A client on this machine, during a first try."""


@dataclass(frozen=True, slots=True)
class Caller:
    issuer: str
    subject: str
    standing: Standing
    on_behalf_of: str = ""
    slice: str = ""
    """Assigned by the operator. Empty for the default."""
    owner: str = field(init=False)
    """Whose tasks these are. No key is part of it, so it outlasts a change of key."""

    def __post_init__(self) -> None:
        names = filter(None, (self.issuer, self.subject, self.on_behalf_of))
        object.__setattr__(self, "owner", "/".join(quote(name, safe="@:") for name in names))


def principal_of(owner: str) -> str:
    """The caller itself. Shares and rates are counted by this, so naming more users gains it nothing."""
    return owner if owner.count("/") < 2 else owner.rpartition("/")[0]


class Webhook(Value):
    """Where a task's owner wants to be told of its progress."""

    url: str
    id: str = ""
    token: str = ""
    schemes: Sequence[str] = ()
    credentials: str = ""
    format: str = ""
    """The protocol and version in which it was asked for, and is to be told."""
    task_name: str = ""
    """The alias by which whoever set it knows the task, if not by Sova's id."""


@dataclass(slots=True)
class Call:
    caller: Caller
    agent: str
    request: Request
    alias: str = ""
    """The caller's own id for the task, in protocols where callers choose one."""
    webhook: Webhook | None = None
