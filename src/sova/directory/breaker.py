"""Two guards against making a sick agent sicker. No I/O; time is passed in."""

from dataclasses import dataclass

from sova.infrastructure.bucket import Bucket

FAILURES_TO_OPEN = 5
FIRST_COOLDOWN = 1.0
MAX_COOLDOWN = 15.0


@dataclass(slots=True)
class Breaker:
    """Opens after failures in a row. Then one call is let through after each cooldown, until one succeeds.

    Failures that were all one caller's may come of its messages or its rights, so they turn only that caller away.
    """

    failures: int = 0
    cooldown: float = FIRST_COOLDOWN
    retry_at: float = 0.0
    culprit: str = ""

    @property
    def open(self) -> bool:
        return self.failures >= FAILURES_TO_OPEN

    def allows(self, *, now: float, caller: str = "") -> bool:
        return self.failures < FAILURES_TO_OPEN or now >= self.retry_at or self.culprit not in ("", caller)

    def on_call(self, *, now: float) -> None:
        if self.failures >= FAILURES_TO_OPEN and now >= self.retry_at:
            self.cooldown = min(2 * self.cooldown, MAX_COOLDOWN)
            self.retry_at = now + self.cooldown

    def on_success(self) -> None:
        self.failures = 0

    def on_failure(self, *, now: float, by: str = "") -> None:
        self.culprit = by if not self.failures or by == self.culprit else ""
        self.failures += 1
        if self.failures == FAILURES_TO_OPEN:
            self.cooldown = FIRST_COOLDOWN
            self.retry_at = now + FIRST_COOLDOWN


RETRIES_PER_CALL = 0.2
"""Envoy's and Linkerd's ratio."""
RETRIES_PER_SECOND = 10.0
MAX_SAVED_RETRIES = 200.0


class RetryBudget(Bucket):
    """Calls earn retries, and so does time, so that a quiet agent has some too."""

    def __init__(self) -> None:
        super().__init__(RETRIES_PER_SECOND, MAX_SAVED_RETRIES)

    def on_call(self) -> None:
        self.spent -= RETRIES_PER_CALL

    def withdraw(self, *, now: float) -> bool:
        if self.wait(now=now):
            return False
        self.spent += 1
        return True
