"""What a reservation needs next, and when. No I/O; time is passed in."""

from dataclasses import dataclass
from enum import Enum, auto

from sova.infrastructure.driver import Grant, Standing
from sova.infrastructure.ledger import Record

POLL = 15.0
EAGER_POLL = 1.0
"""While a request is fresh. It is also the shortest time between two renewals."""
PATIENCE = 30.0
"""A request that has not been granted by then counts as degraded."""
RENEW_AFTER = 2 / 3
"""Of the time that a grant had left when it was made."""
FIRST_BACKOFF, MAX_BACKOFF = 1.0, 60.0
STEADY = 60.0
"""A grant that has lasted this long wipes out the back-off of those that ended before it."""


class Step(Enum):
    FIND = auto()
    RESERVE = auto()
    STATUS = auto()
    RELEASE = auto()
    FORGET = auto()


@dataclass(slots=True)
class Upkeep:
    wanted: bool = False
    stale: bool = True
    """The driver has yet to meet the demand as it now is."""
    curious: bool = False
    """There is reason to ask for the status at once."""
    acted_at: float = 0.0
    reserved_at: float = 0.0
    failures: int = 0
    """In a row."""
    endings: int = 0
    problem: str = ""
    """Why the last step failed."""

    def next(self, record: Record, *, now: float) -> tuple[Step, float]:
        """The step, and the time at which it is due."""
        grant, retry_at = record.grant, self._after(self.failures)
        if record.asking is not None:
            return Step.FIND, retry_at
        if not self.wanted:
            return (Step.FORGET if grant is None or (self.failures and _lapsed(grant, now)) else Step.RELEASE), retry_at
        if grant is None or self.stale:
            return Step.RESERVE, retry_at
        if grant.standing is Standing.ENDED:
            return Step.RESERVE, self._after(self.failures + self.endings)
        eager = grant.standing is Standing.REQUESTED and now < self.reserved_at + PATIENCE
        poll_at = 0.0 if self.curious else retry_at or self.acted_at + (EAGER_POLL if eager else POLL)
        if grant.expires_at is not None:
            renew_at = self.reserved_at + max(EAGER_POLL, RENEW_AFTER * (grant.expires_at - self.reserved_at))
            if renew_at <= poll_at:
                return Step.RESERVE, max(renew_at, retry_at)
        return Step.STATUS, poll_at

    def succeeded(self, step: Step, grant: Grant | None, *, now: float) -> None:
        self.acted_at = now
        if step is Step.FIND:  # That the service answers this says nothing of the step that failed.
            self.stale = True
            self.acted_at = 0.0
            return
        self.failures, self.problem = 0, ""
        if now >= self.reserved_at + STEADY and step is Step.STATUS:
            self.endings = 0
        if step is Step.RESERVE:
            self.reserved_at = now
        self.endings += grant is not None and grant.standing is Standing.ENDED

    def failed(self, problem: str, *, now: float) -> None:
        self.acted_at, self.failures, self.problem = now, self.failures + 1, problem

    def trouble(self, grant: Grant | None, *, now: float) -> str:
        """Why the holder lacks what it asked for. Empty if it has it, or has only just asked."""
        if self.problem or grant is None:
            return self.problem
        if grant.standing is Standing.REQUESTED:
            waited = self.reserved_at and now >= self.reserved_at + PATIENCE
            return (grant.detail or "requested, but not granted") if waited else ""
        return "" if grant.standing is Standing.GRANTED else grant.detail or grant.standing.value

    def _after(self, setbacks: int) -> float:
        return setbacks and self.acted_at + min(MAX_BACKOFF, FIRST_BACKOFF * 2.0 ** min(setbacks - 1, 30))


def _lapsed(grant: Grant, now: float) -> bool:
    return grant.expires_at is not None and grant.expires_at <= now
