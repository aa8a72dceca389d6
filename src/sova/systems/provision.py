"""Holds what plans need: their slices, the services behind those, and seats here and at peers."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from sova.directory.roster import Roster
from sova.infrastructure.driver import Demand, Driver, DriverError, Recipe, Standing
from sova.infrastructure.reservation import Reservation
from sova.infrastructure.services import Services
from sova.infrastructure.settings import Bandwidth, SliceSettings
from sova.net.client import Client
from sova.systems import peers
from sova.systems.guests import Booking, Guests
from sova.systems.manifest import Outset
from sova.systems.peers import PeerSeats
from sova.systems.plan import Member, Plan, SlicePlan
from sova.systems.watch import Key, link_key, peer_key
from sova.systems.world import Link, Supply, Wanted

GRANT_PATIENCE, GRANT_POLL = 5.0, 0.05
"""Seconds for an operator to grant what an apply has asked for."""

Plans = Mapping[str, Plan]


class _Ask(NamedTuple):
    """One reservation that a plan needs."""

    key: Key
    supplier: str
    """The service, or the peer."""
    service: str
    driver: Driver
    demand: Demand
    recipe: Recipe


class Provision:
    def __init__(self, services: Services, roster: Roster, client: Client, outset: Outset) -> None:
        self.outset, self.guests = outset, Guests()
        self.plans: Plans = {}
        self.trying: Plans = {}
        """Those that are being asked for, and do not run yet."""
        self.foreseen: Mapping[str, Wanted] = {}
        """Slices that calls may use before there is a plan."""
        self._services, self._roster, self._client = services, roster, client
        self._abroad: dict[tuple[str, str], Reservation] = {}
        """By role, in full, and member."""
        self._tried: dict[Reservation, str] = {}
        """With their suppliers."""
        self._booked_at: set[str] = set()
        self._leaving: list[Reservation] = []

    def hold(self, plans: Plans) -> None:
        """Asks for all that these need, and gives up the rest, whatever was tried."""
        slices = self._services.slices
        bare = {name: SlicePlan(it.profile, it.priority).settings for name, it in self.foreseen.items()}
        before, self.plans, self.trying = self._held(self.plans) | self._tried, plans, {}
        slices.planned = bare | {name: it.settings for plan in plans.values() for name, it in plan.slices.items()}
        slices.configure(slices.given)
        touched = self._services.follow_slices()
        self._abroad = {(it.demand.holder, it.service): self._ask(it) for it in self._at_peers(plans)}
        held, self._tried = self._held(plans), {}
        leaving = {it: supplier for it, supplier in before.items() if it not in held}
        _give_up(leaving, in_favour_of=held)
        self._leaving = [it for it in {*self._leaving, *leaving, *touched} if it.demand is None and not it.gone]

    async def try_for(self, plans: Plans, *, thorough: bool) -> dict[Key, str]:
        """Asks for what these need, and says what was not granted. Unless `thorough`, it asks peers alone.

        What runs keeps its reservations, until `hold` settles the matter. Only one that stands in the way at its own
        supplier is changed or let go, and that only once all else has been granted.
        """
        self.trying, asks = plans, [*self._at_peers(plans), *(self._at_services(plans) if thorough else ())]
        wanted = {(it.service, it.demand.holder): it.demand for it in asks}
        own = self._held({name: it for name, it in self.plans.items() if name in plans}) | self._tried
        unwanted = {it: at for it, at in own.items() if (it.record.service, it.record.holder) not in wanted}
        changing = [it for it in own if wanted.get((it.record.service, it.record.holder), it.demand) != it.demand]
        unchanged = {(it.record.service, it.record.holder) for it in own if it.demand and it not in changing}
        contested = {*unwanted.values(), *(own[it] for it in changing)}
        last = [it for it in asks if it.supplier in contested and (it.service, it.demand.holder) not in unchanged]
        for turn in ([it for it in asks if it not in last], last):
            asked = {self._ask(it): it for it in turn}
            self._tried |= (suppliers := {held: it.supplier for held, it in asked.items()})
            if turn is last:
                _give_up({it: at for it, at in unwanted.items() if at in suppliers.values()}, in_favour_of=suppliers)
            await self._await_grants(asked, GRANT_PATIENCE if thorough else peers.PATIENCE)
            if lacking := {it.key: held for held, it in asked.items() if held.grant.standing is not Standing.GRANTED}:
                why = {key: it.trouble or "there was no answer in time" for key, it in lacking.items()}
                return {key: f"was not reserved ({it})" for key, it in why.items()}
        return {}

    async def _await_grants(self, asked: Collection[Reservation], patience: float) -> None:
        give_up_at = time.monotonic() + patience
        await self._services.keeper.settle(asked, within=patience)
        while any(map(_is_pending, asked)) and time.monotonic() < give_up_at:  # noqa: ASYNC110
            await asyncio.sleep(GRANT_POLL)

    def _ask(self, it: _Ask) -> Reservation:
        return self._services.keeper.hold(it.service, it.driver, it.demand, it.recipe)

    def _at_peers(self, plans: Plans) -> Iterator[_Ask]:
        for role, it in _members(plans):
            if it.peer in self.outset.peers:
                driver, demand = self._driver(it), Demand(role, replicas=it.seats)
                yield _Ask(peer_key(it.agent), f"@{it.peer}", it.agent, driver, demand, driver.recipe)

    def _at_services(self, plans: Plans) -> Iterator[_Ask]:
        for name, its in ((name, it) for plan in plans.values() for name, it in plan.slices.items() if it.service):
            it = self.outset.services[its.service]
            driver, demand = it.kind(it.settings, self._client), it.demand(name, its.settings)
            yield _Ask(link_key(its.service), its.service, its.service, driver, demand, it.recipe)

    def _held(self, plans: Plans) -> dict[Reservation, str]:
        """The reservations of plans that run, with their suppliers."""
        slices, abroad = self._services.slices, self._abroad.items()
        here = (it for plan in plans.values() for name in plan.slices for it in self._services.of(slices[name]))
        held = {it: f"@{agent.rpartition('@')[2]}" for (role, agent), it in abroad if role.partition(".")[0] in plans}
        return held | {it: it.record.service for it in here}

    def _driver(self, member: Member) -> PeerSeats:
        return PeerSeats(self.outset.peers[member.peer], member.agent.rpartition("@")[0], self._client)

    async def given_up(self) -> None:
        await self._services.keeper.settle(self._leaving, within=GRANT_PATIENCE)

    def at_services(self, plan: Plan) -> dict[str, Reservation]:
        held = (it for name in plan.slices for it in self._services.of(self._services.slices[name]))
        return {it.record.service: it for it in sorted(held, key=lambda it: bool(it.trouble))}

    def troubles(self, plan: Plan) -> dict[str, str]:
        """By slice, an operator's included."""
        names, slices = {plan.slice, *(it.slice for it in plan.roles.values())} - {""}, self._services.slices
        held = ((name, it) for name in sorted(names) for it in self._services.of(slices[name]) if it.trouble)
        return {name: f"{it.record.service}: {it.trouble}" for name, it in held}

    def at_peer(self, role: str, agent: str) -> Reservation | None:
        return self._abroad.get((role, agent))

    async def enquire(self, plans: Plans) -> dict[Key, str]:
        """What peers say that they would refuse of these."""
        refused: dict[Key, str] = {}
        own = [it.record.id for (role, _), it in self._abroad.items() if role.partition(".")[0] in plans]
        asked, in_all = Counter[str](), Counter[str]()

        async def ask(member: Member) -> None:
            asked[member.agent] += member.seats
            in_all[member.peer] += member.seats
            try:
                await self._driver(member).enquire(asked[member.agent], in_all[member.peer] - asked[member.agent], own)
            except DriverError as error:
                refused[peer_key(member.agent)] = f"would not be reserved ({error})"

        await asyncio.gather(*(ask(it) for _, it in _members(plans) if it.peer in self.outset.peers))
        return refused

    def bookings(self, plans: Plans) -> Iterator[Booking]:
        yield from self.guests
        for system, plan in plans.items():
            for casting in plan.roles.values():
                here = (it for it in casting.members if it.seats and not it.peer)
                yield from (Booking(it.agent, casting.slice, it.seats, system) for it in here)

    async def book(self) -> None:
        """Tells each agent's pool what is kept there. An agent that has been replaced has a new pool."""
        booked: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for name in {it.agent for it in self.bookings(self.plans)}:
            await self._roster.agent(name)
        for it in self.bookings(self.plans):
            booked[it.agent][it.slice] += it.seats
        for name in self._booked_at | booked.keys():
            if (agent := self._roster.get(name)) and agent.pool.booked != (seats := booked.get(name, Counter[str]())):
                agent.pool.booked = dict(seats)
                agent.pool.serve_queue()
        self._booked_at = set(booked)

    async def seats(self, names: Collection[str], others: Plans) -> dict[str, Supply]:
        """One seat is always left to share."""
        booked: defaultdict[str, list[Booking]] = defaultdict(list)
        for it in self.bookings(others) if names else ():
            booked[it.agent].append(it)
        supplies = {}
        for name in names:
            agent, taken = await self._roster.agent(name), sum(it.seats for it in booked[name])
            shared = self._services.slices.seating(agent.pool.admission.seats).shared if agent else 0
            supplies[name] = Supply(max(0, shared - 1 - taken), taken, list({it.holder: 0 for it in booked[name]}))
        return supplies

    def links(self, wanted: Mapping[str, Wanted], others: Plans) -> tuple[list[Link], str]:
        """The services that the config and the other plans leave, and a word on those that they do not."""
        users: defaultdict[str, dict[str, float]] = defaultdict(dict)
        planned = {name: it.settings for plan in others.values() for name, it in plan.slices.items()}
        for name, its in {**self.outset.slices, **planned}.items():
            for used in its.uses:
                users[used][name] = its.bandwidth or 0
        links, taken, occupied = [], "", {""}
        for name, service in sorted(self.outset.services.items(), key=lambda it: it[0] not in users):
            held, offer, place = users.get(name, {}), service.offer, service.settings.occupies
            if held and service.kind.exclusive:
                taken = f"{name} serves one slice, and taking it would break the reservation of {next(iter(held))}"
            elif not place or place not in occupied:
                amount, holders = sum(held.values()), [it for it in held if held[it]]
                supply = Supply(max(0, offer.bandwidth - amount), amount, holders) if offer.bandwidth else None
                unfit = [it for it in wanted if not self._can_serve(name, it, wanted[it])]
                links.append(
                    Link(name, supply, offer.profile, offer.delay, offer.cost, service.kind.exclusive, "", unfit)
                )
            occupied.add(place)
        return links, taken

    def _can_serve(self, name: str, its: str, wanted: Wanted) -> bool:
        service, bandwidth = self.outset.services[name], Bandwidth(wanted.bandwidth) or None
        settings = SliceSettings(profile=wanted.profile, priority=wanted.priority, uses=(name,), bandwidth=bandwidth)
        with suppress(ValueError):
            service.settings.check(service.demand(its, settings))
            return True
        return False


def _give_up(leaving: Mapping[Reservation, str], *, in_favour_of: Mapping[Reservation, str]) -> None:
    """They go first, since they may be all that their supplier allows."""
    for it in leaving:
        it.want(None)
        it.follows = ()
    for held, supplier in in_favour_of.items() if leaving else ():
        held.follows = [*held.follows, *(it for it, at in leaving.items() if at == supplier)]


def _is_pending(it: Reservation) -> bool:
    return it.grant.standing is Standing.REQUESTED and not it.trouble


def _members(plans: Plans) -> Iterator[tuple[str, Member]]:
    for system, plan in plans.items():
        yield from ((f"{system}.{role}", it) for role, casting in plan.roles.items() for it in casting.members)
