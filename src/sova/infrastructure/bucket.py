"""A token bucket. No I/O; time is passed in."""

from dataclasses import dataclass


@dataclass(slots=True)
class Bucket:
    rate: float
    """Tokens a second."""
    size: float
    spent: float = 0.0
    counted_at: float = 0.0

    def wait(self, *, now: float) -> float:
        """Seconds until it has a token."""
        self.spent = max(0.0, self.spent - max(0.0, now - self.counted_at) * self.rate)
        self.counted_at = now
        return max(0.0, self.spent + 1 - self.size) / self.rate

    def spend(self) -> None:
        self.spent += 1
