"""How long a slice's latest calls took, for live charts. No I/O; time is passed in."""

import math
from collections import deque

WINDOW = 10.0
"""Seconds."""
MAX_SAMPLES = 1024
"""A slice that has more calls in the window is judged by its latest."""


class Pulse:
    def __init__(self) -> None:
        self.calls = 0
        self._samples: deque[tuple[float, float]] = deque(maxlen=MAX_SAMPLES)

    def on_call(self, began: float, *, now: float) -> None:
        self.calls += 1
        self._samples.append((began, now))

    def latency(self, *, now: float) -> dict[str, float] | None:
        """In seconds, by nearest rank. None if no call has ended in the window."""
        taken = sorted(ended - began for began, ended in self._samples if ended > now - WINDOW)
        return {f"p{it}": taken[math.ceil(len(taken) * it / 100) - 1] for it in (50, 95, 99)} if taken else None
