"""The planner, against a search of every choice that is written from the manual and shares no code with it."""

import random
from collections import Counter
from itertools import combinations, product

import pytest

from sova.model.description import Cost, Description, Interface
from sova.systems import problem, solver
from sova.systems.manifest import SystemSettings
from sova.systems.plan import Plan
from sova.systems.planner import make_plan
from sova.systems.transports import Way, ways_of
from sova.systems.world import Candidate, Link, Supply, World

JSON, GRPC = Way("a2a", "JSONRPC"), Way("a2a", "GRPC")
MBIT = 1_000_000


def planned(given, world, running=None):
    return make_plan("s", SystemSettings.read(given), world, running or Plan())


def case(seed):
    """Roles draw on the same few agents and one budget, and slices on the same few links."""
    rng = random.Random(seed)
    agents = {
        name: {
            "cost": Cost(rng.randint(0, 6)),
            "latency": rng.choice([None, 0.01, 0.04, 0.3]),
            "ways": rng.choice([[JSON], [JSON, GRPC]]),
        }
        for name in "abcde"
    }
    roles, candidates = {}, {}
    for name in ("x", "y", "z")[: rng.randint(2, 3)]:
        intent = {"profile": rng.choice(["urllc", "embb"]), "throughput": f"{rng.randint(1, 4)}Mbit/s"}
        intent |= rng.choice([{}, {}, {"latency": "50ms"}]) | rng.choice([{}, {}, {"cost": rng.randint(3, 9)}])
        roles[name] = {"need": "it", "count": rng.randint(1, 2), "seats": rng.randint(0, 3), "intent": intent}
        candidates[name] = [Candidate(it, rng.random(), **agents[it]) for it in rng.sample(sorted(agents), 4)]
    links = [
        Link(
            name,
            Supply(rng.randint(3, 9) * MBIT),
            rng.choice([None, None, None, "urllc", "embb"]),
            rng.choice([0.001, 0.01, 0.04]),
            Cost(rng.randint(1, 3)),
            rng.random() < 0.3,
        )
        for name in "lmn"
    ]
    seats = {name: Supply(rng.randint(1, 5)) for name in agents}
    return {"roles": roles, "intent": {"cost": rng.randint(8, 22)}}, World(candidates, links, seats)


def worth(given, world, members, links, *, ignoring=""):
    """Of members by role and links by profile. None if they break a constraint."""
    value, spent, seats, carried = 0, 0, Counter(), Counter()
    for name, role in given["roles"].items():
        intent, link = role["intent"], links[role["intent"]["profile"]]
        limit = 0.05 if "latency" in intent else 99
        cost = sum(it.cost.amount for it in members[name])
        if (
            cost > intent.get("cost", 99)
            or 2 * link.delay > limit
            or any((it.latency or 0) > limit for it in members[name])
        ):
            return None
        spent += cost
        carried[link.name] += int(intent["throughput"][0]) * MBIT
        seats.update({it.name: role["seats"] for it in members[name]})
        value += sum(it.score + problem.SUITED * (GRPC in it.ways) for it in members[name])
    for profile, link in links.items():
        if link.profile not in (None, profile) or (link.exclusive and list(links.values()).count(link) > 1):
            return None
        spent += link.cost.amount
        value += problem.SUITED * bool(link.profile) - problem.PER_SECOND * link.delay
    broken = {
        "budget": spent > given["intent"]["cost"],
        "seats": any(count > world.seats[name].free for name, count in seats.items()),
        "bandwidth": any(carried[it.name] > it.bandwidth.free for it in links.values()),
    }
    return None if any(it for name, it in broken.items() if name != ignoring) else value


def exhaustive(given, world, **how):
    roles, profiles = given["roles"], sorted({it["intent"]["profile"] for it in given["roles"].values()})
    casts = product(*(combinations(world.candidates[name], it["count"]) for name, it in roles.items()))
    values = (
        worth(given, world, dict(zip(roles, cast, strict=True)), dict(zip(profiles, links, strict=True)), **how)
        for cast, links in product(casts, product(world.links, repeat=len(profiles)))
    )
    return max((it for it in values if it is not None), default=None)


def test_it_finds_what_an_exhaustive_search_finds():
    seen = Counter()
    for seed in range(250):
        given, world = case(seed)
        plan, best = planned(given, world), exhaustive(given, world)
        assert bool(plan.refusals) == (best is None), seed
        seen["refused" if best is None else "met"] += 1
        if best is not None:
            names = {role: [it.agent for it in casting.members] for role, casting in plan.roles.items()}
            members = {role: [it for it in world.candidates[role] if it.name in names[role]] for role in names}
            links = {
                it.profile: next(link for link in world.links if link.name == it.service) for it in plan.slices.values()
            }
            assert {role: len(it) for role, it in members.items()} == {
                role: it["count"] for role, it in given["roles"].items()
            }
            assert (worth(given, world, members, links), plan.exact) == (pytest.approx(best), True), seed
            seen.update(
                it for it in ("budget", "seats", "bandwidth") if exhaustive(given, world, ignoring=it) > best + 1e-9
            )
    assert min(seen[it] for it in ("refused", "met", "budget", "seats", "bandwidth")) >= 5, seen


def test_the_nearest_budget_is_the_least_that_can_be_met():
    checked = 0
    for seed in range(60):
        given, world = case(seed)
        if exhaustive(given, world, ignoring="budget") is not None:
            [refusal] = planned(given | {"intent": {"cost": 1}}, world).refusals
            least = float(refusal.nearest.removesuffix(" per call"))
            assert refusal.key == "intent.cost"
            assert exhaustive(given | {"intent": {"cost": least}}, world) is not None
            assert exhaustive(given | {"intent": {"cost": least - 1}}, world) is None
            checked += 1
    assert checked > 10


def test_many_roles_under_a_tight_budget_get_what_dynamic_programming_finds():
    rng = random.Random(1)
    offers = {
        f"r{n}": [
            Candidate(f"a{cost}", cost**0.5 / 10 + rng.random() / 10, [JSON], cost=Cost(cost)) for cost in range(1, 21)
        ]
        for n in range(50)
    }
    best = {0: 0.0}
    for candidates in offers.values():
        reached = sorted(
            (value + it.score, spent + it.cost.amount) for spent, value in best.items() for it in candidates
        )
        best = {spent: value for value, spent in reached if spent <= 200}
    plan = planned({"roles": dict.fromkeys(offers, "it"), "intent": {"cost": 200}}, World(offers))
    chosen = [it for role in offers for it in offers[role] if it.name == plan.roles[role].members[0].agent]
    assert sum(it.cost.amount for it in chosen) <= 200
    assert sum(it.score for it in chosen) == pytest.approx(max(best.values()))


def test_a_search_that_is_cut_short_says_so_and_keeps_within_bounds(monkeypatch):
    monkeypatch.setattr(solver, "MAX_STEPS", 0)
    offers = [Candidate(f"a{cost}", cost / 100, [JSON], cost=Cost(2 * cost)) for cost in range(1, 9)]
    plan = planned(
        {"roles": dict.fromkeys("uvwxyz", "it"), "intent": {"cost": 41}}, World(dict.fromkeys("uvwxyz", offers))
    )
    assert (plan.exact, plan.refusals) == (False, [])
    assert sum(it.members[0].cost.amount for it in plan.roles.values()) <= 41


@pytest.mark.parametrize(
    ("intent", "nearest", "serves"),
    [({"latency": "20ms"}, "81ms", "quick"), ({"reliability": "99.9%"}, "98.7%", "sure")],
)
def test_an_objective_that_nobody_meets_is_refused_with_the_best_that_is_measured(intent, nearest, serves):
    offers = [
        Candidate("quick", 0.5, [JSON], latency=0.0804, reliability=0.9),
        Candidate("sure", 0.6, [JSON], latency=0.3, reliability=0.9876),
    ]
    [name], world = intent, World({"x": offers})
    plan = planned({"roles": {"x": {"need": "it", "intent": intent}}}, world)
    assert [(it.key, it.nearest) for it in plan.refusals] == [(f"roles.x.intent.{name}", nearest)]
    assert plan.roles["x"].members[0].agent == serves
    assert planned({"roles": {"x": "it"}, "intent": {name: nearest}}, world).refusals == []


def test_a_price_in_another_currency_is_not_taken_for_free():
    world = World({"x": [Candidate("a", 1, [JSON], cost=Cost(1, "USD"))]})
    plan = planned({"roles": {"x": "it"}, "intent": {"cost": {"amount": 5, "currency": "EUR"}}}, world)
    assert "another currency" in plan.roles["x"].problem


def test_what_runs_is_kept_against_a_better_score_but_not_against_a_missed_objective():
    given, old = {"roles": {"x": "it"}, "intent": {"latency": "1s"}}, Candidate("old", 0.5, [JSON])
    running, new = planned(given, World({"x": [old]})), Candidate("new", 0.9, [JSON])
    for latency, serves in ((0.9, "old"), (1.1, "new")):
        plan = planned(given, World({"x": [old._replace(latency=latency), new]}), running)
        assert plan.roles["x"].members[0].agent == serves


@pytest.mark.parametrize(
    ("profile", "binding"), [("urllc", "GRPC"), ("embb", "GRPC"), ("mmtc", "MQTT"), (None, "JSONRPC")]
)
def test_a_transport_suits_the_profile(profile, binding):
    world = World({"x": [Candidate("a", 1, [JSON, GRPC, Way("a2a", "MQTT")])]})
    assert (
        planned({"roles": {"x": "it"}, "intent": {"profile": profile}}, world).roles["x"].members[0].binding == binding
    )


def test_only_ways_that_a_call_can_take_are_on_offer():
    offered = [("mcp", "streamable-http"), ("a2a", "PIGEON"), ("a2a", "GRPC"), ("a2a", "JSONRPC")]
    about = Description("it", interfaces=[Interface("", *it) for it in offered])
    assert ways_of(about) == [JSON, GRPC]
    assert ways_of(about, "mcp", "https") == [Way("mcp", "streamable-http")]
    assert [it.transport for it in ways_of(about, "a2a", "mqtts")] == ["mqtt"]
