"""What a trial records. Times are `time.time()`, which all of its processes share."""

from collections import Counter

from msgspec import Struct, field

SUBMITTED, WORKING, ASKING = "TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED"
COMPLETED, FAILED, CANCELED = "TASK_STATE_COMPLETED", "TASK_STATE_FAILED", "TASK_STATE_CANCELED"
FINAL = {COMPLETED, FAILED, CANCELED, "TASK_STATE_REJECTED"}
ABSENT = "TASK_NOT_FOUND"
NEVER_SENT = {"AGENT_UNREACHABLE", "OVERLOADED"}
"""After such a failure, the same message makes a new task."""

PROCESS_OF = {"plain": "plain", "careful": "careful", "mailed": "plain", "dialled": "plain"}
"""Sova's agents, and the process behind each. Only `careful` deduplicates, and knows its tasks after a kill."""


class Script(Struct, frozen=True, gc=False, omit_defaults=True):
    """The text of a message, which tells the agent what to do."""

    token: str
    """No other message has it, whereas callers use each other's message ids."""
    chunks: int = 1
    seconds: float = 0
    lag: float = 0
    """Before the agent names its task. A node that dies meanwhile cannot know whether the message arrived."""
    asks: bool = False

    def chunk(self, number):
        return f"{self.token}/{number} "

    @property
    def result(self):
        return "".join(map(self.chunk, range(self.chunks)))


class Message(Struct, gc=False):
    caller: str
    agent: str
    script: Script
    at: float
    answers: str = ""
    """The task whose question it answers."""
    regretted: bool = False
    """Its sender went on to cancel the task."""


class Sight(Struct, gc=False):
    """What one caller was told of one task."""

    caller: str
    task: str
    state: str
    """Or the reason of an error that says whether the task exists."""
    asked_at: float
    told_at: float
    text: str | None = None
    """Of its artifact, if that was shown."""
    reason: str = ""
    """Why it failed."""
    token: str = ""
    """Of the message that began it, if that was shown."""
    acknowledges: str = ""
    """The token of the message to which this was the reply."""
    replay: bool = False
    """The stream for a message begins with the task as the message found it, however late it is repeated."""


class Event(Struct, gc=False):
    id: int
    kind: str
    """`task`, `status`, `artifact`, or `chunk` for one that is appended."""
    value: str
    """The state of a status, and the text of the others."""
    first: bool = False
    """Of its connection."""


class Stream(Struct, gc=False):
    """What one reader got, over all the connections on which it resumed."""

    task: str = ""
    events: list[Event] = field(default_factory=list)


class Fault(Struct):
    kind: str
    target: str
    began: float
    ended: float = float("inf")
    orphans: int = 0
    """The tasks at work that the node had."""
    adopted: float | None = None
    """When it was out of the cluster and had none left. None for a fault that is not meant to last so long."""


class History(Struct):
    messages: dict[str, Message] = field(default_factory=dict)
    sights: list[Sight] = field(default_factory=list)
    streams: list[Stream] = field(default_factory=list)
    published: list[tuple[int, str]] = field(default_factory=list)
    """The position and token of each acknowledged event."""
    received: list[tuple[int, str]] = field(default_factory=list)
    """Those that the topic's subscriber got, in order."""
    abandoned: list[str] = field(default_factory=list)
    """What a caller gave up waiting for."""
    surprises: list[str] = field(default_factory=list)
    """Errors that no fault excuses."""
    retries: dict[str, int] = field(default_factory=Counter)
    faults: list[Fault] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    """Tokens, from the agents' journals."""
    stored: dict[str, Sight] = field(default_factory=dict)
    """Every task, as listed once all was mended."""
