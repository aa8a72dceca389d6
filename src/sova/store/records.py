"""What goes into the store and comes out of it. A record's fields are its table's columns, in order."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from sova.model.errors import StoreUnavailable
from sova.model.lifecycle import Delivery, State

Source: TypeAlias = Literal["config", "command line", "api", "peer", "system"]
Kind: TypeAlias = Literal["added", "updated", "facts", "up", "down", "expired", "removed"]

SOURCE_OWNER = "source "
"""Begins the owner of a discovered agent. A caller's owner has no space in it."""
OUTAGE = "Sova's store is full or out of reach; try again later"


class TaskRecord(Struct, gc=False):
    id: str
    owner: str
    agent_id: str
    context_id: str
    alias: str
    created_at: float
    node: str
    epoch: int = 0
    """Rises when a node takes the task over, so that the writes of its former node are refused."""
    state: State = State.SUBMITTED
    delivery: Delivery = Delivery.QUEUED
    status_at: float = 0.0
    finished_at: float | None = None
    replica: str = ""
    remote_id: str = ""
    """The agent's own id for the task."""
    remote_context_id: str = ""
    size: int = 0
    """The bytes in the task's log."""
    parent_id: str = ""
    """The task to which its caller's grant is tied."""


class Step(Struct, gc=False):
    task_id: str
    at: float
    position: int
    """The id of the entry of the task's log that it follows."""
    earlier: str
    """The delivery that it ends. Empty if it comes with a new message."""
    delivery: Delivery
    replica: str
    """To which the message is sent, or else from which it has come back."""


class Claim(Struct, gc=False):
    """Holds until it has expired and its task has finished."""

    key: bytes
    holder: str
    task_id: str
    expires_at: float


class OutboxRecord(Struct, gc=False):
    log: str
    id: str
    kind: str
    target: bytes
    """Sealed."""
    position: int
    """The id of the last entry that was delivered."""
    failing_since: float | None = None
    open: bool = True
    """False once nothing more will be delivered."""


class Letter(Struct, gc=False):
    """A task's latest message, until it reaches an agent that has a mailbox. One that never does stays, as dead."""

    task_id: str
    agent_id: str
    slice: str
    caller: str
    conversation: int
    size: int
    posted_at: float
    expires_at: float
    cause: str = ""
    """The reason of the error that it died of."""
    replay_key: bytes | None = None
    """For a dead letter, the fingerprint of the message that takes it off the list."""


class MailChange(Struct, gc=False):
    letter: Letter | None
    """None deletes the task's."""
    replays: bytes | None = None
    """The `replay_key` of any dead letter that this one stands in for."""


class Change(Struct, gc=False):
    """One step of one task, stored wholly or not at all. Storing it twice does no harm."""

    record: TaskRecord
    page: tuple[int, bytes] | None = None
    """The id of the last new entry, and the new entries."""
    claims: Sequence[Claim] = ()
    release: bytes | None = None
    """The key of a claim to give up."""
    readers: Sequence[OutboxRecord] = ()
    level: int = 0
    """When more wait than fit in a commit, those of a lower level go first."""
    mail: MailChange | None = None
    steps: Sequence[Step] = ()


class TaskQuery(Struct, frozen=True, kw_only=True):
    owner: str | None = None
    agent_id: str | None = None
    context_id: str | None = None
    state: State | None = None
    dead: bool = False
    """Only those with a dead letter."""
    since: float | None = None
    after: tuple[float, str] | None = None
    """The status time and id of the last task of the page before."""
    limit: int = 50
    count_to: int | None = None
    """The total goes no higher, which saves reading a whole index."""


class AgentRecord(Struct, gc=False):
    """A row of `agents`, then its row of `descriptions`."""

    id: str
    name: str
    identity: str
    """What tells that an agent which is added again is the same one: a digest of its URL, file or description."""
    source: Source = "api"
    resident: bool = False
    """A node holds it in memory for as long as it is served."""
    visibility: str = "private"
    ttl: float | None = None
    left_at: float | None = None
    """When its lease lapsed, or it was no longer named. None while it is served."""
    settings: bytes | None = None
    """Sealed, for an agent that was added through the API. For an imported one, its peer while that offers it."""
    declared_facts: bytes = b"{}"
    """From its settings or its description."""
    facts: bytes = b"{}"
    """Those, as patched since."""
    trust: str = "accepted"
    grounds: bytes | None = None
    """Why it has that trust. None if that follows from its source alone."""
    owner: str = ""
    """The caller who registered it. Empty for an entry of the operator's."""
    edition: int = 0
    """Rises whenever its badges are to be revoked."""
    description: bytes | None = None
    """As callers see it."""
    vectors: bytes = b""
    interfaces: bytes | None = None
    """With their addresses. Set only if the description was given, and not fetched."""
    original: bytes = b""
    review: bytes | None = None
    """What was accepted of it, if its changes are reviewed."""


class ChangeRecord(Struct, gc=False):
    number: int
    """The store gives it."""
    at: float
    name: str
    kind: Kind
    visibility: str
    earlier_visibility: str


class KeyRecord(Struct):
    id: str
    caller: str
    standing: str
    hash: bytes
    created_at: float


class AuditBlock(Struct):
    number: int
    at: float
    previous: bytes
    """The seal of the block before."""
    seal: bytes
    body: bytes


class InDoubt(StoreUnavailable):
    """The store went away with a change in hand, and may have stored it."""


class Conflict(Exception):
    """A change was refused, and none of it was stored."""


class Claimed(Conflict):
    """Another holder has the claim."""


class Fenced(Conflict):
    """Another node has taken the task over."""
