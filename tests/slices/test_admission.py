"""Seats and queues, on a clock that the test turns."""

import heapq
import itertools
import random
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.directory.breaker import FAILURES_TO_OPEN, Breaker
from sova.directory.pool import Pool
from sova.infrastructure.admission import MAX_QUEUED_BYTES, SAMPLES, STALE_AFTER
from sova.infrastructure.settings import SliceSettings
from sova.infrastructure.slices import Slices, footprint
from sova.model.errors import Overloaded, Unreachable


class Hall:
    """One agent."""

    def __init__(self, *, seats, replicas="a", queue=10_000, wait=300.0, **slices):
        self.now = 0.0
        self.slices = Slices()
        self.divide(**slices)
        self.pool = Pool(lambda: self.now)
        self.pool.configure(
            dict.fromkeys(replicas, SimpleNamespace(presence=None)), seats=seats, queue=queue, wait=wait
        )

    def divide(self, **slices):
        self.slices.configure({name: SliceSettings.read(it) for name, it in slices.items()})

    def admit(self, name="", caller="ann", *, pinned="", size=0):
        return self.pool.admit(self.slices[name], caller, pinned, size)

    def work(self, lengths, name=""):
        for length in lengths:
            seat = self.admit(name)
            self.now += length
            seat.release()

    def crowd(self, flows, seconds):
        """Each flow is (slice, caller, calls kept open, length of a call). Returns each one's seconds in a seat."""
        used, ends, order = Counter(), [], itertools.count()
        waiting = [(self.admit(*flow[:2]), flow) for flow in flows for _ in range(flow[2])]
        while self.now < seconds:
            for seat, flow in (it for it in waiting if it[0].replica):
                heapq.heappush(ends, (self.now + flow[3], next(order), seat, flow))
            waiting = [it for it in waiting if not it[0].replica]
            self.now, _, seat, flow = heapq.heappop(ends)
            used[flow[:2]] += flow[3]
            seat.release()
            waiting.append((self.admit(*flow[:2]), flow))
        return [used[flow[:2]] / seconds for flow in flows]


async def test_reserved_seats_are_never_lent_and_their_slice_may_use_the_rest_too():
    hall = Hall(seats=8, emergency={"reserve": "25%"})
    flood = [hall.admit() for _ in range(20)]
    assert sum(bool(it.replica) for it in flood) == 6
    assert [bool(hall.admit("emergency").replica) for _ in range(2)] == [True, True]
    third = hall.admit("emergency")
    for seat in flood[6:] + flood[:1]:
        seat.release()
    assert third.replica


@pytest.mark.parametrize("seats", [1, 2, 6, 40])
@pytest.mark.parametrize("lengths", [(0.1, 0.1), (0.05, 1.0), (1.0, 0.05)])
async def test_weights_divide_the_time_in_shared_seats_whatever_the_length_of_calls(seats, lengths):
    hall = Hall(seats=seats, heavy={"weight": 3}, light={"weight": 1})
    heavy, light = hall.crowd([("heavy", "a", 45, lengths[0]), ("light", "b", 60, lengths[1])], 40 + 200 / seats)
    assert heavy / light == pytest.approx(3, rel=0.1)
    assert heavy + light == pytest.approx(seats, rel=0.03)


async def test_a_slice_that_was_away_has_no_credit_and_one_that_was_alone_has_no_debt():
    hall = Hall(seats=1, old={}, new={})
    old = [hall.admit("old") for _ in range(10)]
    hall.now = 3600.0
    waiting, served = {*old[1:], *(hall.admit("new") for _ in range(10))}, [old[0]]
    for _ in range(8):
        hall.now += 1
        served[-1].release()
        [seat] = [it for it in waiting if it.replica]
        waiting.remove(seat)
        served.append(seat)
    assert Counter(it.slice.name for it in served[1:]) == {"old": 4, "new": 4}


async def test_with_no_slices_a_caller_with_many_calls_open_gets_no_more_than_one_with_few():
    shares = Hall(seats=6).crowd([("", "flood", 200, 0.1), ("", "slow", 5, 2.0), ("", "polite", 3, 0.1)], 100)
    assert shares == pytest.approx([2, 2, 2], rel=0.05)


async def test_callers_take_turns_at_a_single_seat():
    shares = Hall(seats=1).crowd([("", "flood", 100, 0.1), ("", "polite", 2, 0.1)], 50)
    assert shares == pytest.approx([0.5, 0.5], rel=0.02)


async def test_a_full_queue_keeps_out_neither_another_slice_nor_another_caller():
    hall = Hall(seats=1, queue=10, other={"queue": 2})
    for _ in range(11):
        hall.admit(caller="flood")
    with pytest.raises(Overloaded, match="queue is full"):
        hall.admit(caller="flood")
    assert hall.admit(caller="polite").waiting
    assert [hall.admit("other").waiting for _ in range(2)] == [True, True]
    with pytest.raises(Overloaded, match="queue is full"):
        hall.admit("other")
    assert hall.slices["other"].refused == {"queue": 1}


async def test_a_queue_is_limited_in_bytes_too():
    hall = Hall(seats=1)
    _, large = hall.admit(), hall.admit(size=MAX_QUEUED_BYTES)
    with pytest.raises(Overloaded):
        hall.admit(size=1)
    large.release()
    assert hall.admit(size=1).waiting


async def test_a_call_that_cannot_start_in_time_is_refused_at_once_and_told_when_to_come_back():
    hall = Hall(seats=2, default={"wait": "10s"})
    hall.work([8] * SAMPLES)
    for _ in range(2 + 3):  # A seat comes free every four seconds.
        hall.admit(caller="flood")
    with pytest.raises(Overloaded, match="busy for about 12 seconds") as refusal:
        hall.admit(caller="flood")
    assert refusal.value.retry_after == 2
    assert hall.admit(caller="polite").waiting  # Its turn comes second.


@pytest.mark.parametrize(
    ("lengths", "rest"),
    [
        pytest.param([0.05] * 20 + [600], 0, id="one long task"),
        pytest.param([60] * 40 + [0.05] * (SAMPLES // 2), 0, id="fast again"),
        pytest.param([60] * 40, STALE_AFTER + 1, id="slow long ago"),
    ],
)
async def test_a_burst_is_not_refused_for_tasks_that_say_nothing_of_it(lengths, rest):
    hall = Hall(seats=2, default={"wait": "5s"})
    hall.work(lengths)
    hall.now += rest
    assert sum(hall.admit().waiting for _ in range(50)) == 48


async def test_a_heavier_slice_counts_against_a_wait_only_for_the_tasks_that_it_has():
    hall = Hall(seats=1, light={"weight": 1, "wait": "30s"}, heavy={"weight": 16})
    hall.work([1] * SAMPLES, "light")
    hall.admit("light"), hall.admit("heavy")
    assert all(hall.admit("light").waiting for _ in range(20))
    for _ in range(100):
        hall.admit("heavy")
    with pytest.raises(Overloaded, match=r"busy for about 11\d seconds"):
        hall.admit("light")


async def test_rates_are_limited_for_a_caller_and_for_its_slice():
    hall = Hall(seats=100, default={"rate": "3/s", "caller_rate": "2/m"})
    hall.admit(), hall.admit()
    with pytest.raises(Overloaded, match="this caller is over") as refusal:
        hall.admit()
    assert refusal.value.retry_after == pytest.approx(30)
    hall.admit(caller="bob")
    with pytest.raises(Overloaded, match="the slice 'default' is over"):
        hall.admit(caller="bob")
    assert hall.pool.busy == 3
    hall.now = 0.5
    hall.admit(caller="bob")  # The refusal did not count against him.


async def test_as_memory_fills_the_lowest_slice_is_refused_first():
    hall = Hall(seats=100, emergency="urllc", research="mmtc")
    hall.slices.memory = 10 * footprint(1000)
    admitted = Counter()
    for name in ("research", "default", "emergency"):
        with pytest.raises(Overloaded, match="memory"):
            while hall.admit(name, size=1000):
                admitted[name] += 1
    assert admitted == {"research": 6, "default": 2, "emergency": 2}


async def test_when_every_seat_is_reserved_others_are_told_so():
    with pytest.raises(Overloaded, match="reserved all"):
        Hall(seats=4, all={"reserve": "100%"}).admit()


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 50), st.lists(st.integers(1, 100), max_size=5).filter(lambda it: sum(it) <= 100))
def test_every_seat_is_given_out_once_and_no_slice_is_left_without(seats, percentages):
    slices = Slices()
    slices.configure({f"s{at}": SliceSettings.read({"reserve": f"{it}%"}) for at, it in enumerate(percentages)})
    reserved, shared = slices.seating(seats)
    assert sum(reserved.values()) + shared == seats
    assert min(reserved.values(), default=0) >= 0
    assert shared or (sum(percentages) == 100 and all(reserved.values()))
    if sum(percentages) + Fraction(100 * (len(percentages) + 1), seats) <= 100:
        assert all(reserved[f"s{at}"] >= Fraction(seats * it, 100) for at, it in enumerate(percentages))


def open_breaker(now):
    return Breaker(FAILURES_TO_OPEN, retry_at=now + 1)


@pytest.mark.parametrize("seed", range(30))
async def test_no_seat_is_ever_overfilled_lent_left_idle_or_lost(seed):
    chance, seats, queue, held = random.Random(seed), 4, 5, []
    slices = {"one": {"reserve": "25%", "caller_rate": "5/s"}, "two": {"reserve": "10%", "weight": 1, "wait": "1s"}}
    hall = Hall(seats=seats, replicas="abc", queue=queue, **slices)
    pool, reserved = hall.pool, {"one": 1, "two": 1, "default": 0}
    for _ in range(600):
        replica = chance.choice(list(pool.replicas.values()))
        match chance.choice(["admit"] * 8 + ["release"] * 5 + ["fail", "recover", "wait", "reload", "give up"]):
            case "admit":
                with suppress(Overloaded, Unreachable):
                    who, pinned = (chance.choice([*reserved]), chance.choice("xyz")), chance.choice(["", "", "a", None])
                    held.append(hall.admit(*who, pinned=pinned, size=chance.randrange(100)))
            case "release" if held:
                seat = held.pop(chance.randrange(len(held)))
                seat.release()
                seat.release()
            case "give up" if waiting := [it for it in held if it.waiting]:
                chance.choice(waiting).granted.cancel()  # As when its courier is cancelled, and has yet to release it.
            case "fail":
                replica.breaker = open_breaker(hall.now)
            case "recover":
                replica.on_answer()
            case "wait":
                hall.now += 1
            case "reload":
                hall.divide(**slices)
        pool.serve_queue()

        waiting = [seat for seat in held if seat.waiting]
        assert pool.queued == len(waiting)
        assert max(Counter(it.slice for it in waiting).values(), default=0) <= 2 * queue
        assert all(seat.pinned in ("", seat.replica.url) for seat in held if seat.replica)
        for url, replica in pool.replicas.items():
            there = Counter(seat.slice.name for seat in held if seat.replica is replica)
            shared = sum(max(0, count - reserved[name]) for name, count in there.items())
            assert (replica.busy, replica.by_slice) == (there.total(), there)
            assert shared <= 2
            could_sit = [it for it in waiting if shared < 2 or there[it.slice.name] < reserved[it.slice.name]]
            assert replica.breaker.open or not [it for it in could_sit if it.pinned in ("", url)]
    for seat in held:
        seat.release()
    assert (pool.busy, pool.queued, hall.slices.held) == (0, 0, 0)
    assert not any(it.busy or it.queued for it in hall.slices)
    assert not any(it.at_work or it.waiting or it.waiting_bytes or it.rotas for it in pool.admission.lines.values())


async def test_a_newcomer_does_not_pass_the_queue_when_a_replica_recovers():
    hall = Hall(seats=1, replicas="ab")
    hall.pool.replicas["b"].breaker = open_breaker(0)
    _, waiting = hall.admit(), hall.admit()
    hall.pool.replicas["b"].on_answer()
    assert hall.admit().waiting
    assert (await waiting.taken()).url == "b"
