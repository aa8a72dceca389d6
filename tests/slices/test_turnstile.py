"""The gateway's own queue, a pass of the event loop at a time."""

import asyncio

import pytest

from sova.infrastructure import turnstile as limits
from sova.infrastructure.settings import SliceSettings
from sova.infrastructure.slices import Slices
from sova.infrastructure.turnstile import Turnstile
from sova.model.errors import Overloaded


class Door:
    def __init__(self):
        self.slices, self.behind, self.entered = Slices(), False, []
        given = {"top": "urllc", "low": "mmtc", "least": {"priority": 0}, "hasty": {"profile": "mmtc", "wait": "20ms"}}
        self.slices.configure({name: SliceSettings.read(it) for name, it in given.items()})
        self.turnstile = Turnstile(lambda: self.behind)

    def knock(self, name, caller="ann", times=1):
        async def enter():
            await self.turnstile.enter(self.slices[name], caller)
            self.entered.append((name, caller))

        return asyncio.gather(*(enter() for _ in range(times)))


async def test_a_flood_enters_a_few_to_a_pass():
    door = Door()
    flood, counts = door.knock("low", times=50), []
    while not flood.done():
        await asyncio.sleep(0)
        counts.append(len(door.entered))
    assert counts[-1] == 50
    assert max(after - before for before, after in zip([0, *counts], counts, strict=False)) == limits.PER_PASS


async def test_lower_slices_go_last_but_none_starves():
    door = Door()
    await asyncio.gather(*(door.knock(name, times=100) for name in ("least", "low", "default")))
    early = [name for name, _ in door.entered[limits.PER_PASS :][: 4 * limits.SPARE_EVERY]]
    assert (early.count("low"), early.count("least")) == (2, 2)


async def test_a_request_that_gave_up_does_not_cost_its_caller_a_turn():
    door = Door()
    door.behind = True
    gone = door.knock("low", "polite", 20)
    await asyncio.sleep(0)
    gone.cancel()
    await asyncio.wait([gone])
    waiting = asyncio.gather(door.knock("low", "flood", 50), door.knock("low", "polite"))
    await asyncio.sleep(0)
    door.behind = False
    await waiting
    assert door.entered.index(("low", "polite")) <= 1


async def test_a_caller_does_not_wait_behind_anothers_flood():
    door = Door()
    await asyncio.gather(door.knock("low", "flood", 100), door.knock("low", "polite"))
    assert door.entered.index(("low", "polite")) == limits.PER_PASS + 1


async def test_nobody_enters_while_the_store_is_behind_and_those_who_give_up_leave_no_trace(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHUT", 60)
    door = Door()
    door.behind = True
    patient, gone = door.knock("low", times=3), door.knock("low", "gone", 3)
    with pytest.raises(Overloaded, match="the gateway is busy"):
        await door.knock("hasty")
    gone.cancel()
    assert door.entered == []
    door.behind = False
    await patient
    await asyncio.gather(gone, return_exceptions=True)
    assert door.entered == [("low", "ann")] * 3
    assert not any(door.turnstile.held.values())


async def test_a_store_that_stays_behind_does_not_shut_everyone_out(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHUT", 0.01)
    door = Door()
    door.behind = True
    await door.knock("default", "operator")
    assert door.entered == [("default", "operator")]
