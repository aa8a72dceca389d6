"""A role that a peer's agent fills."""

import asyncio
import time
from unittest.mock import Mock

import pytest

from sova.infrastructure import upkeep
from sova.infrastructure.driver import DriverError
from sova.systems import guests
from sova.systems.guests import Guests, ReservationRefused
from sova.systems.peers import PeerSeats
from sova.systems.systems import Systems
from tests.calls.harness import Caller, Gateway, Refused, until
from tests.peers.scripted import hold
from tests.systems.conftest import BEDS, City

KEY = "the-citys-key"


class Partner(City):
    async def allow(self, seats):
        city = {"key": KEY, "peer": True, "slice": "partners", "reserve": seats}
        await self.serve(callers={"city": city}, slices={"partners": "embb"})

    @property
    def kept(self):
        return self.gateway.node.directory.get("clinic").pool.booked


@pytest.fixture
async def partner(city, tmp_path, session, new_agent):
    (tmp_path / "partner").mkdir()
    partner = Partner(Gateway(tmp_path / "partner"), session, new_agent)
    await partner.add("clinic", visibility="federated", concurrency=4, queue=0, answers=hold)
    await partner.allow(2)
    await city.serve(peers={"partner": {"url": partner.gateway.url, "key": KEY}})
    await until(lambda: city.gateway.node.directory.registry.record("clinic@partner"))
    yield partner
    await city.gateway.stop()
    await partner.gateway.stop()


def sth(peers=True, **role):
    return {"roles": {"hospital": {"need": BEDS} | role}, "intent": {"peers": peers}}


async def test_a_peer_keeps_the_seats_that_it_has_granted_until_they_are_released(city, partner, alice, session):
    assert "does not allow" in (await city.plan(sth=sth(peers=None)))["plan"]["roles"]["hospital"]["problem"]
    assert (await city.plan(sth=sth(seats=2)))["changes"][0] == "+ role hospital: clinic@partner by a2a/JSONRPC"
    assert partner.kept == {}
    await city.apply(sth=sth(seats=2))
    assert (await city.plan(sth=sth(seats=2)))["changes"] == []

    clinic, local = partner.agents["clinic"], Caller(partner.gateway, session, "bob", [], agent="clinic")
    for _ in range(2):
        await local.working(clinic)
    with pytest.raises(Refused, match="OVERLOADED"):
        await local.send()
    for _ in range(2):
        await alice.but(agent="sth.hospital").working(clinic)
    await city.api("DELETE", "systems/sth")
    assert partner.kept == {}


async def test_the_plan_follows_a_refusal(city, partner):
    for ask in (city.plan, city.apply):
        role = (await ask(sth=sth(seats=3)))["plan"]["roles"]["hospital"]
        assert "may reserve 2 more of its 2 seats" in role["problem"]
    north = await city.add("north")
    await city.api("PUT", "agents/north", {"url": north.url})
    await city.apply(sth=sth(seats=3, agents=["clinic@partner", "north"]))
    assert (await city.members(), partner.kept) == (["north"], {})


async def test_a_renewal_that_is_refused_rebinds_the_role(city, partner, monkeypatch):
    monkeypatch.setattr(upkeep, "RENEW_AFTER", 0.002)
    monkeypatch.setattr(upkeep, "EAGER_POLL", 0.02)
    await city.apply(sth=sth(seats=2))
    await partner.allow(1)
    await city.binds()
    assert "is no longer reserved (the peer refuses" in (await city.report())["history"][-1]["why"]
    await until(lambda: partner.kept == {})


async def test_what_is_not_renewed_lapses_even_while_planning_is_held_up(city, partner):
    await partner.apply(care={"roles": {"beds": "nobody does this"}})
    await city.apply(sth=sth())
    assert partner.kept == {"partners": 1}
    systems = Systems.of(partner.gateway.node.site)
    async with systems._lock:
        await until(lambda: systems._lock._waiters)
        systems.provision.guests.lapse(now=time.monotonic() + guests.LEASE)
        await until(lambda: partner.kept == {})


def test_a_renewal_moves_the_end_of_the_lease_and_takes_no_more_seats():
    held = Guests()
    held.callers = {"city": type("Entry", (), {"reserve": 3, "slice": "partners"})}
    held.grant("city", "one", "clinic", 2, free=2, now=0)
    held.grant("city", "one", "clinic", 2, free=0, now=10)
    for peer, seats, free, why in (
        ("city", 2, 9, "1 more"),
        ("city", 1, 0, "only 0 seats"),
        ("other", 1, 9, "no `reserve`"),
    ):
        with pytest.raises(ReservationRefused, match=why):
            held.grant(peer, "two", "clinic", seats, free=free, now=10)
    held.release("other", "one")
    for now, seats in ((guests.LEASE + 9, [2]), (guests.LEASE + 10, [])):
        held.lapse(now=now)
        assert [it.seats for it in held] == seats


async def test_a_peer_that_refuses_many_agents_does_not_keep_the_role_from_one_here(city, partner):
    for number in range(12):
        await partner.add(f"clinic-{number}", visibility="federated")
    await partner.allow(0)
    await city.api("PUT", "agents/north", {"url": (await city.add("north")).url})
    await until(lambda: city.gateway.node.directory.registry.record("clinic-11@partner"))
    await city.apply(sth=sth(agents=["clinic*", "north"], need=None))
    assert await city.members() == ["north"]


async def test_a_federated_role_is_called_through_its_gateway_and_holds_no_seats_for_others(city, partner, alice):
    await partner.apply(care={"roles": {"beds": {"agents": "clinic", "visibility": "federated"}}})
    await until(lambda: city.gateway.node.directory.registry.record("care.beds@partner"))
    await alice.but(agent="care.beds@partner").completed(partner.agents["clinic"])
    applied = await city.apply(sth=sth(agents="care.beds@partner", need=None))
    assert "only passes calls on" in applied["plan"]["roles"]["hospital"]["problem"]


async def test_a_plan_counts_all_that_it_would_ask_of_one_peer(city, partner):
    await partner.add("ward", visibility="federated")
    await partner.allow(2)
    await until(lambda: city.gateway.node.directory.registry.record("ward@partner"))
    roles = {name: {"agents": f"{name}@partner", "seats": 2} for name in ("clinic", "ward")}
    for ask in (city.plan, city.apply):
        plan = (await ask(sth={"roles": roles}))["plan"]
        assert sorted(len(it["members"]) for it in plan["roles"].values()) == [0, 1]


@pytest.mark.parametrize("before", [0, 1])
async def test_a_crash_during_an_apply_leaves_the_peer_as_it_was(city, partner, monkeypatch, before):
    if before:
        await city.apply(sth=sth(seats=before))
    monkeypatch.setattr(guests, "LEASE", 3600)
    with monkeypatch.context() as crashing:
        crashing.setattr(Systems, "_store", lambda *_: asyncio.Event().wait())
        applying = asyncio.ensure_future(city.apply(sth=sth(seats=2)))
        await until(lambda: partner.kept == {"partners": 2})
        applying.cancel()
        for name in ("release", "reserve"):  # A node that is killed tells nobody.
            crashing.setattr(PeerSeats, name, Mock(side_effect=DriverError("it was killed")))
        await city.gateway.crash()
    assert partner.kept == {"partners": 2}
    await city.gateway.start()
    await until(lambda: partner.kept == ({"partners": before} if before else {}))
    assert len((await city.api("GET", "systems"))["systems"]) == before
