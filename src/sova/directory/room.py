"""A replica of a pool, in the terms in which a cluster's nodes share its seats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sova.infrastructure.slices import Seating, Slice, Slices

if TYPE_CHECKING:
    from sova.directory.pool import Pool, Replica


@dataclass(frozen=True, slots=True, eq=False)
class Room:
    pool: Pool
    replica: Replica
    slices: Slices

    @property
    def agent_id(self) -> str:
        return self.pool.agent_id

    @property
    def url(self) -> str:
        return self.replica.url

    @property
    def taken(self) -> dict[str, int]:
        return self.replica.by_slice

    def seating(self) -> Seating:
        return self.pool.seating(self.slices)

    def waiting(self) -> dict[Slice, int]:
        """A task that any replica may take counts for each, and the first to have a seat gets it."""
        counts = {
            its: sum(it.size for pinned, it in line.rotas.items() if self.pool.would_take(self.replica, pinned))
            for its, line in self.pool.admission.lines.items()
            if line.queued
        }
        return {its: count for its, count in counts.items() if count}

    def serve_queue(self) -> None:
        self.pool.serve_queue()
