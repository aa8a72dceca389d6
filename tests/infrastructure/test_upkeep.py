"""Reservations under a clock that the test turns, against a service that fails in every way."""

import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.infrastructure import reservation, upkeep
from sova.infrastructure.driver import Declined, Demand, Driver, DriverError, Grant, Offer, Recipe, Standing
from sova.infrastructure.ledger import Record
from sova.infrastructure.upkeep import Step, Upkeep
from sova.model.errors import StoreUnavailable


def record(grant):
    return Record("id", "secret", "net", "hers", Recipe("fake"), grant)


def steps(state, grant, until):
    """When each step falls, if every one leaves the grant as it is."""
    now = state.acted_at
    while (now := max(now, (planned := state.next(record(grant), now=now))[1])) < until:
        yield planned[0], now
        state.succeeded(planned[0], grant, now=now)


def test_a_grant_is_polled_and_renewed_with_a_third_of_its_time_left():
    state = Upkeep(wanted=True, stale=False, acted_at=100, reserved_at=100)
    taken = list(steps(state, Grant(Standing.GRANTED, expires_at=160), until=141))
    assert taken == [(Step.STATUS, 115), (Step.STATUS, 130), (Step.RESERVE, 140)]


def test_what_the_network_keeps_ending_is_asked_for_ever_more_slowly():
    state = Upkeep(wanted=True, stale=False, endings=1)
    times = [at for _, at in steps(state, Grant(Standing.ENDED), until=200)]
    assert [later - earlier for earlier, later in itertools.pairwise([0, *times])] == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_release_that_fails_is_given_up_only_when_the_grant_has_run_out():
    state, held = Upkeep(failures=1), record(Grant(Standing.GRANTED, expires_at=50))
    assert [state.next(held, now=now)[0] for now in (49, 50)] == [Step.RELEASE, Step.FORGET]


class World(Driver):
    """A service and a store, whose every operation meets the next of the given fates."""

    def __init__(self, fates):
        self.fates, self.made, self.stored = iter(fates), {}, None

    def _meet(self, act, refusal=Declined):
        if (fate := next(self.fates, "ok")) == "refused":
            raise refusal("no")
        result = act()
        if fate == "lost":
            raise DriverError("no answer")
        if fate == "crash":
            raise KeyboardInterrupt
        return result

    def _grant(self, key):
        return Grant(Standing.GRANTED if key in self.made else Standing.ENDED, {"at": key})

    async def offer(self):
        return Offer("network", "")

    async def reserve(self, demand, held):
        key = held.handle["at"] if held and held.handle["at"] in self.made else demand.claim.at
        self._meet(lambda: self.made.update({key: demand.bandwidth}))
        return self._grant(key)

    async def find(self, demand):
        return self._meet(lambda: self._grant(demand.claim.at) if demand.claim.at in self.made else None)

    async def status(self, held):
        return self._meet(lambda: self._grant(held.handle["at"]))

    async def release(self, held):
        self._meet(lambda: self.made.pop(held.handle["at"], None))

    async def write(self, record):
        self._meet(lambda: setattr(self, "stored", record), StoreUnavailable)

    async def erase(self, record):
        await self.write(None)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["ok", "ok", "refused", "lost", "crash"]), max_size=30),
    st.lists(st.sampled_from([1.0, 2.0, "ended"]), max_size=8),
)
async def test_whatever_fails_there_is_never_a_second_reservation_and_none_is_left(fates, events):
    world, held = World(fates), None
    clock = itertools.count(1e9, 0.001)

    async def run(demand):
        nonlocal held, clock
        for _ in range(len(fates) + 2):
            clock = itertools.count(next(clock) + upkeep.MAX_BACKOFF, 0.001)
            held = held or reservation.Reservation(world.stored or record(None), world, None, lambda _: None)
            held.use(world, Recipe("fake"), "")
            held.want(demand)
            try:
                await held.settle()
            except KeyboardInterrupt:
                held = None
            assert len(world.made) <= 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reservation, "time", SimpleNamespace(time=lambda: next(clock)))
        for event in events:
            if event == "ended":
                world.made.clear()
            else:
                await run(Demand("hers", bandwidth=event))
                assert list(world.made.values()) == [event]
        await run(None)
    assert (world.made, world.stored) == ({}, None)
