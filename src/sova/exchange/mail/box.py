"""One agent's mailbox. No I/O; time is passed in.

It holds a slip for each message that has not reached the agent, and the message itself stays in the store. The slips
of a conversation form a chain, of which only the first may leave. Each slice has a line with its own limits, in which
callers take turns. A slip that comes back goes to the end of its line, so one that always fails holds up only its own
conversation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from sova.directory.handling import MailboxSettings
from sova.infrastructure.admission import Tally, fits
from sova.infrastructure.rota import Rota

FIRST_WINDOW, MAX_WINDOW = 2, 64
"""Messages of one slice that are on their way at once. The window doubles at each RAMP_STEP with no setback."""
RAMP_STEP = 0.1
FIRST_PAUSE, MAX_PAUSE = 0.1, 15.0
"""Seconds after a setback, for an agent that seems to be there and takes nothing."""
REATTACH = " reattach"
"""The line for tasks that the agent has already. No slice can have this name."""
RECALL = " recall"
"""Likewise, for those that were canceled while it was away, of which it has yet to be told."""


class Stage(Enum):
    NEW = auto()
    """Its first commit is under way."""
    CARRIED = auto()
    """A courier has it, and did not take it from the box."""
    WAITING = auto()
    OUT = auto()
    GONE = auto()


@dataclass(slots=True, eq=False)
class Slip:
    task_id: str
    line: "Line"
    caller: str
    conversation: int
    size: int
    expires_at: float
    posted_at: float = 0.0
    stage: Stage = Stage.NEW
    came_back: bool = False
    before: "Slip | None" = None
    after: "Slip | None" = None

    def __lt__(self, other: "Slip") -> bool:
        return self.expires_at < other.expires_at


@dataclass(slots=True, eq=False)
class Line:
    box: "Box"
    name: str
    count: int = 0
    size: int = 0
    counts: Tally = field(default_factory=Tally)
    """By caller, as are the next two."""
    sizes: Tally = field(default_factory=Tally)
    out: Tally = field(default_factory=Tally)
    ready: Rota[Slip] = field(default_factory=Rota)

    def holds_too_much(self, caller: str, limits: MailboxSettings) -> bool:
        """With the caller's newest message counted."""
        callers = len(self.counts)
        return not (
            fits(self.count, self.counts[caller], callers, limits.messages)
            and fits(self.size, self.sizes.get(caller, 0), callers, limits.size)
        )

    def tally(self, slip: Slip, sign: int) -> None:
        self.count += sign
        self.size += sign * slip.size
        self.counts.add(slip.caller, sign)
        self.sizes.add(slip.caller, sign * slip.size)


class Box:
    __slots__ = ("_last", "_opened_at", "_pause", "agent_id", "lines", "resume_at")

    def __init__(self, agent_id: str) -> None:
        self.agent_id = agent_id
        self.lines: dict[str, Line] = {}
        self.resume_at = self._pause = 0.0
        self._opened_at: float | None = None
        self._last: dict[int, Slip] = {}

    def __len__(self) -> int:
        return sum(line.count for line in self.lines.values())

    def add(self, task_id: str, line: str, caller: str, conversation: int, size: int, expires_at: float) -> Slip:
        its = self.lines.get(line) or self.lines.setdefault(line, Line(self, line))
        slip = Slip(task_id, its, caller, conversation, size, expires_at, before=self._last.get(conversation))
        if slip.before is not None:
            slip.before.after = slip
        self._last[conversation] = slip
        its.tally(slip, 1)
        return slip

    def move(self, slip: Slip, stage: Stage) -> None:
        line = slip.line
        if slip.stage is Stage.OUT:
            line.out.add(slip.caller, -1)
        elif slip.stage is Stage.WAITING and slip.before is None:
            line.ready.remove(slip.caller, slip, served=stage is Stage.OUT)
        slip.stage = stage
        if stage is Stage.OUT:
            line.out.add(slip.caller, 1)
        elif stage is Stage.WAITING and slip.before is None:
            line.ready.add(slip.caller, slip)

    def remove(self, slip: Slip) -> None:
        self.move(slip, Stage.GONE)
        slip.line.tally(slip, -1)
        before, after, slip.before, slip.after = slip.before, slip.after, None, None
        if before is not None:
            before.after = after
        if after is not None:
            after.before = before
            if before is None and after.stage is Stage.WAITING:
                after.line.ready.add(after.caller, after)
        elif before is not None:
            self._last[slip.conversation] = before
        else:
            del self._last[slip.conversation]

    def take(self, *, now: float) -> Iterator[Slip]:
        """Those that may leave now, for an agent that seems to be there."""
        if now < self.resume_at:
            return
        if self._opened_at is None:
            self._opened_at = now
        window = self._window(now)
        for line in self.lines.values():
            for _ in range(window - sum(line.out.values())):
                if not line.ready:
                    break
                slip = line.ready.next(line.out)
                self.move(slip, Stage.OUT)
                yield slip

    def next_look(self, *, now: float) -> float | None:
        """Seconds until time alone lets more leave, if it will."""
        if not any(line.ready for line in self.lines.values()):
            return None
        if now < self.resume_at:
            return self.resume_at - now
        return RAMP_STEP if self._window(now) < MAX_WINDOW else None

    def _window(self, now: float) -> int:
        steps = 0 if self._opened_at is None else int((now - self._opened_at) / RAMP_STEP)
        return min(FIRST_WINDOW << min(steps, MAX_WINDOW), MAX_WINDOW)

    def on_setback(self, *, now: float) -> None:
        """Those of one round count as one."""
        self._opened_at = None
        if now >= self.resume_at:
            self._pause = min(2 * self._pause or FIRST_PAUSE, MAX_PAUSE)
            self.resume_at = now + self._pause

    def on_delivery(self) -> None:
        self._pause = 0.0

    def on_absence(self) -> None:
        """That explains the setbacks, so nothing need wait once the agent is back."""
        self._opened_at, self._pause, self.resume_at = None, 0.0, 0.0

    def is_stuck(self, slip: Slip) -> bool:
        """Whether it has been tried in vain, or is behind another while the agent takes nothing."""
        return slip.came_back or (slip.before is not None and self._pause > 0)
