"""Who is calling, and what they ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self
from urllib.parse import quote

from sova.model.content import Request, Value


class Standing(Enum):
    ADMIN = auto()
    MEMBER = auto()
    """A caller named in the config or issued a key."""
    PEER = auto()
    """Another gateway."""
    STRANGER = auto()
    """It has proved who it is, and the config does not name it."""
    WORLD = auto()
    """Whoever reads what is published. No request is ever given this standing."""
    ANONYMOUS = auto()
    LOCAL = auto()
    """A client on this machine, during a first try."""


class Grant(Value):
    """The limits of a token that Sova issued, with which another acts for a caller."""

    rights: Sequence[Sequence[str]] = ()
    """Lists of agents and skills, one from each hand that it passed through. Every one must cover a call."""
    chain: Sequence[str] = ()
    """The agents that have called onward with it, first to last."""
    purpose: str = ""
    task: str = ""
    """It ends with this one."""
    deadline: float | None = None
    """Of that task or, with none, of the grant itself."""
    role: str = ""
    """The latest role that an agent in the chain was called in."""


@dataclass(frozen=True, slots=True)
class Caller:
    issuer: str
    subject: str
    standing: Standing
    on_behalf_of: str = ""
    slice: str = ""
    """Assigned by the operator. Empty for the default."""
    name: str = ""
    """Its entry in the config, or the name in which its key was issued."""
    kind: str = ""
    """human, agent, or empty if that is not known."""
    proof: str = ""
    """How it showed who it is: key, jwt, dpop, mtls or did."""
    claims: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Those that its credential was verified to hold."""
    grant: Grant | None = None
    owner: str = field(init=False)
    """Whose tasks these are. No key is part of it, so it outlasts a change of key."""

    def __post_init__(self) -> None:
        chain = self.grant.chain if self.grant else ()
        object.__setattr__(self, "owner", _owner(self.issuer, self.subject, self.on_behalf_of, *chain))


class Voucher(Value):
    """A caller as a task or a token remembers it. Its standing and slice are looked up anew."""

    issuer: str
    subject: str
    on_behalf_of: str = ""
    name: str = ""
    kind: str = ""
    proof: str = ""
    claims: dict[str, Any] | None = None
    grant: Grant | None = None

    @classmethod
    def of(cls, it: Caller, *, claims: bool) -> Self:
        kept = dict(it.claims) if claims and it.claims else None
        return cls(it.issuer, it.subject, it.on_behalf_of, it.name, it.kind, it.proof, kept, it.grant)

    def caller(self, standing: Standing, its_slice: str) -> Caller:
        who = (self.issuer, self.subject, standing, self.on_behalf_of, its_slice, self.name, self.kind, self.proof)
        return Caller(*who, self.claims or {}, self.grant)

    @property
    def principal(self) -> str:
        return _owner(self.issuer, self.subject)

    @property
    def identity(self) -> tuple[str, ...]:
        """All that an agent is told of it."""
        told = (self.issuer, self.subject, self.on_behalf_of, self.name, self.kind)
        return (*told, self.grant.purpose, *self.grant.chain) if self.grant else told


def _owner(*names: str) -> str:
    """Those who call onward are part of it, so that none of them reaches the caller's own tasks."""
    return "/".join(quote(name, safe="@:") for name in names).rstrip("/")


def principal_of(owner: str) -> str:
    """The caller itself. Shares and rates are counted by this, so naming more users gains it nothing."""
    return owner if owner.count("/") < 2 else "/".join(owner.split("/", 2)[:2])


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


class Via(Value):
    """How a task that belongs to a role is carried out."""

    role: str
    role_id: str
    member_id: str
    """The role's own, if it carries the task itself."""
    binding: str = ""
    gathered: bool = False
    """It is one member's share of a call to all."""


@dataclass(slots=True)
class Call:
    caller: Caller
    agent: str
    request: Request
    alias: str = ""
    """The caller's own id for the task, in protocols where callers choose one."""
    webhook: Webhook | None = None
    link_above: int | None = None
    """From a protocol that is unfit for large files: those in the answer that have more bytes become links."""
    alias_is_new: bool = False
    """The protocol has made sure that no task has the alias."""
    via: Via | None = None
    slice: str = ""
    """The exchange sets this and `via`. No protocol does."""
