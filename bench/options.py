"""What the command line lets a run vary."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Options:
    folder: Path  # Empty, and the section's own: for settings, data and logs.
    seconds: float
    rounds: int
    targets: list[str]
    streams: int
    task_seconds: float
    entries: list[int]
    megabytes: list[int]
    leases: int
    fan_out: int
    devices: int
    messages: int
    soak_minutes: float
    plot: Path | None

    def among(self, *targets: str) -> list[str]:
        """Those of a section's targets that were asked for."""
        return [target for target in targets if target in self.targets]
