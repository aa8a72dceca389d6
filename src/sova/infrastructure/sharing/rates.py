"""A node's stock of one rate limit's tokens. No I/O; time is passed in.

The bucket is on the sheet. A token in stock keeps its place in the bucket, which begins to fill again only when the
token is reported spent. So no burst is larger than on one node, however long a stock has lain.
"""

import math
from collections.abc import Callable

from sova.infrastructure.bucket import Bucket
from sova.infrastructure.settings import Rate
from sova.infrastructure.sharing.sheet import Holding, Need, Outcome, Sheet, divide, settle
from sova.infrastructure.sharing.stake import Look, Stake

MEMORY = 0.5
"""Seconds. A node wants as many tokens as it has had calls lately, whether they were refused or not."""
MIN_DRY = 0.02
"""Seconds for which a node that found the bucket empty refuses calls without looking again."""


class Stock(Stake):
    def __init__(self, key: str, rate: Rate, stir: Callable[[Stake], object], *, now: float) -> None:
        super().__init__(key, stir, now=now)
        self.rate = rate
        self.tokens = 0
        self.waiting = 0
        """Calls that wait for a block."""
        self.dry_until = 0.0
        self._drawn = 0
        """The tokens that it had when it last reported."""
        self._lately = 0.0
        self._change = 0
        self._dry_for = 0.0

    def expects(self, *, now: float) -> bool:
        """Whether a call should wait for a block."""
        return not self.tokens and now >= self.dry_until

    def wait(self, *, now: float) -> float:
        """As a bucket's. It counts the call as demand."""
        self._lately, self.used_at = self._calls_lately(now) + 1, now
        if self.expects(now=now):
            self._stir(self)
        return 0.0 if self.tokens else max(MIN_DRY, self.dry_until - now)

    def spend(self) -> None:
        self.tokens -= 1
        if self.tokens == self._drawn // 2:  # Early, so that no call waits for the next block.
            self._stir(self)

    def _calls_lately(self, now: float) -> float:
        return self._lately * math.exp(min(0.0, self.used_at - now) / MEMORY)

    @property
    def in_use(self) -> bool:
        return bool(self.waiting)

    def is_due(self, *, now: float) -> bool:
        return self.tokens != self._drawn

    def plan(self, sheet: Sheet, look: Look, *, now: float) -> Outcome:
        bucket = Bucket(self.rate, self.rate.burst, sheet.spent, sheet.counted_at)
        bucket.wait(now=look.now)
        mine = sheet.kinds.get("", {}).get(look.holder) or Holding()
        self.tokens = min(self.tokens, mine.held)
        if spent := mine.held - self.tokens + sheet.left_by_the_dead(look.nodes):
            bucket.spent += spent
            sheet.spent, sheet.counted_at, mine.held = bucket.spent, bucket.counted_at, self.tokens
        sheet.bury(look.nodes, keep=0)

        limit, wants = max(0, math.floor(bucket.size - bucket.spent)), self.waiting + round(self._calls_lately(now))
        need = Need(limit, wants=min(wants, int(bucket.size)), keeps=limit)
        outcome = settle(sheet, look.holder, {"": need}, look.nodes, leaving=self.leaving)
        self._change = outcome.ceilings[""] - self.tokens
        self.tokens += min(0, self._change)
        coming = divide(limit, sheet.kinds.get("", {})).get(look.holder)  # From another node's stock.
        self._dry_for = 0.0 if coming else max(MIN_DRY, (bucket.spent + limit + 1 - bucket.size) / self.rate)
        if limit:  # What is left is another's turn, unless that one has no call for it after all.
            self._dry_for = min(self._dry_for, MEMORY if wants else 0.0)
        return outcome

    def conclude(self, outcome: Outcome, *, stored: bool, now: float) -> None:
        if stored:
            self._drawn = self.tokens = self.tokens + max(0, self._change)
            self.dry_until = 0.0 if outcome.ceilings[""] else now + self._dry_for
        else:
            self.tokens -= min(0, self._change)

    def void(self) -> None:
        self.tokens = self._drawn = 0
