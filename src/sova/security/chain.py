"""The audit log's blocks, each sealed together with the one before it, and checking them. No I/O."""

import hmac
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sova.model import json
from sova.model.json import Object
from sova.store.records import AuditBlock

PURGED = "audit.purged"
"""The event by which the log accounts for its own oldest blocks."""
MAX_PROBLEMS = 20


class Head(NamedTuple):
    """The latest block. Whoever keeps one can tell later that nothing up to it was changed or cut off."""

    number: int = 0
    seal: bytes = b""

    @classmethod
    def parse(cls, text: str) -> Self:
        number, _, seal = text.strip().partition(":")
        return cls(int(number), bytes.fromhex(seal))

    def __str__(self) -> str:
        return f"{self.number}:{self.seal.hex()}"


def _seal(key: bytes, block: AuditBlock) -> bytes:
    return hmac.digest(
        key, b"%d %r %b " % (block.number, block.at, block.previous.hex().encode()) + block.body, "sha256"
    )


def next_block(key: bytes, head: Head, lines: bytes, *, now: float) -> AuditBlock:
    return placed(key, head, zlib.compress(lines, 1), now=now)


def placed(key: bytes, head: Head, body: bytes, *, now: float) -> AuditBlock:
    block = AuditBlock(head.number + 1, now, head.seal, b"", body)
    block.seal = _seal(key, block)
    return block


def is_intact(key: bytes, block: AuditBlock) -> bool:
    return hmac.compare_digest(_seal(key, block), block.seal)


def entries_of(block: AuditBlock) -> list[Object]:
    """Only for a block that is intact."""
    return [json.decode_trusted(line) for line in zlib.decompress(block.body).splitlines()]


@dataclass(slots=True)
class Check:
    """Is shown the blocks in order."""

    key: bytes
    anchors: Iterable[Head]
    """Heads that were noted earlier."""
    head: Head | None = None
    first: int = 0
    entries: int = 0
    purged_through: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def problem(self) -> str:
        """Not only the first, or a gap that is known, as from a restore, would hide all that came after it."""
        return "; ".join(self.problems)

    def add(self, block: AuditBlock) -> bool:
        """Whether it is intact."""
        earlier, self.head = self.head, Head(block.number, block.seal)
        self.first = self.first or block.number
        if not is_intact(self.key, block):
            self._found(f"block {block.number} has been altered")
            return False
        if earlier and block.number != earlier.number + 1:
            self._found(f"blocks {earlier.number + 1} to {block.number - 1} are missing")
        elif earlier and block.previous != earlier.seal:
            self._found(f"block {block.number} does not follow from the one before it")
        elif any(it.number == block.number and it.seal != block.seal for it in self.anchors):
            self._found(f"block {block.number} is not the one that was noted")
        lines = zlib.decompress(block.body)
        self.entries += lines.count(b"\n")
        if PURGED.encode() in lines:
            purges = (it["detail"]["through"] for it in entries_of(block) if it["event"] == PURGED)
            self.purged_through = max(self.purged_through, *purges, 0)
        return True

    def finish(self) -> None:
        last = self.head.number if self.head else 0
        if self.first > self.purged_through + 1:
            self._found(f"blocks {self.purged_through + 1} to {self.first - 1} are missing, and were not purged")
        elif gone := [it.number for it in self.anchors if 0 < it.number < self.first]:
            # Whoever has the secret can write the entry of a purge too.
            self._found(f"block {gone[0]} was noted, and is gone; if it is past `audit.retention`, give a later head")
        if (noted := max((it.number for it in self.anchors), default=0)) > last:
            self._found(f"the log ends at block {last}, but had reached {noted}")

    def _found(self, problem: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)
        else:
            self.problems[-1] = "and more"
