"""The arithmetic by which nodes share seats and tokens, with real pools and a sheet that loses and delays writes."""

import itertools
import random
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from sova.directory.pool import Pool
from sova.infrastructure.settings import Rate, SliceSettings
from sova.infrastructure.sharing.rates import Stock
from sova.infrastructure.sharing.seats import Share
from sova.infrastructure.sharing.sheet import Holding, Sheet, divide
from sova.infrastructure.sharing.stake import Look
from sova.infrastructure.slices import Slices

SLICES = {"emergency": SliceSettings.read({"reserve": "25%"}), "bulk": SliceSettings.read({"weight": 1})}


class Table:
    """The sheet and the nodes' rounds, each in two halves between which anything may happen."""

    def __init__(self):
        self.body, self.stamp, self.now, self.nodes = b"{}", 0, 0.0, []
        self.drafts, self.orphans = {}, Counter()
        self._names = itertools.count()

    def join(self, node):
        node.name = f"node-{next(self._names)}"
        self.nodes.append(node)
        return node

    def read(self, node):
        sheet = msgspec.json.decode(self.body, type=Sheet)
        at_work = self.orphans + Counter({it.name: len(getattr(it, "seated", ())) for it in self.nodes})
        look = Look(f"{node.name}/0", {it.name for it in self.nodes}, self.now, at_work)
        self.drafts[node] = self.stamp, sheet, node.stake.plan(sheet, look, now=self.now)

    def write(self, node, *, answered=True):
        stamp, sheet, outcome = self.drafts.pop(node)
        if stored := stamp == self.stamp:
            self.body, self.stamp = msgspec.json.encode(sheet), stamp + 1
        if answered:
            node.stake.contended = any(it.short for _, it in sheet.holdings())
            node.stake.conclude(outcome, stored=stored, now=self.now)

    def step(self, node, chance):
        self.write(node, answered=chance.random() < 0.9) if node in self.drafts else self.read(node)

    def rounds(self, count):
        for node in self.nodes * count:
            self.now += 0.01
            self.read(node)
            self.write(node)


class SeatedNode:
    ready = True

    def __init__(self, seats):
        self.slices, self.pool, self.tasks, self.stake = Slices(), Pool(), [], None
        self.slices.configure(SLICES)
        self.slices.commons = self
        self.pool.configure({"a": SimpleNamespace(presence=None)}, seats=seats, queue=10_000, wait=1e9)
        self.ask()
        self.tasks.pop().release()

    def share(self, room):
        self.stake = self.stake or Share(room, lambda _: None, patience=0.02, now=0)
        return self.stake

    def ask(self, name="", count=1):
        self.tasks += [self.pool.request(self.slices[name], "ann", "", 0) for _ in range(count)]

    @property
    def seated(self):
        return [it for it in self.tasks if it.replica]

    def end(self, tasks):
        for it in list(tasks):
            self.tasks.remove(it)
            it.release()


def cluster(seats, size=3):
    table = Table()
    return table, [table.join(SeatedNode(seats)) for _ in range(size)]


@pytest.mark.parametrize("seed", range(24))
async def test_whatever_is_lost_or_late_no_seat_is_overfilled_and_afterwards_one_node_can_have_all(seed):
    chance, seats = random.Random(seed), (1, 2, 5, 12)[seed % 4]
    (table, _), fullest, left = cluster(seats), 0, []
    nodes = table.nodes
    for _ in range(1200):
        table.now += 0.01
        node, roll = chance.choice(nodes), chance.random()
        if roll < 0.15:
            node.ask(chance.choice(["", "bulk", "emergency"]))
        elif roll < 0.3:
            node.end(chance.sample(node.tasks, min(len(node.tasks), 1)))
        elif roll < 0.305 and not table.orphans:
            nodes.remove(node)
            table.orphans[node.name], left = len(node.seated), node.seated
            table.orphans = +table.orphans
            table.join(SeatedNode(seats))
        elif roll < 0.33 and table.orphans:
            table.orphans.clear()
            node.tasks += [node.pool.occupy(node.slices[it.slice.name], "ann", node.pool.replica()) for it in left]
        else:
            table.step(node, chance)
        at_work = [it for node in nodes for it in node.seated] + (left if table.orphans else [])
        fullest = max(fullest, len(at_work))
        assert len(at_work) <= seats
    assert fullest > seats // 2
    table.orphans.clear()
    for node in nodes:
        node.end([it for it in node.tasks if not it.replica])
        node.end(node.tasks)
    nodes[0].ask("emergency", 2 * seats)
    table.rounds(6)
    assert len(nodes[0].seated) == seats


async def test_a_slow_adopter_gives_away_no_seat_of_a_task_that_it_has_yet_to_load():
    table, (dead, adopter, other) = cluster(12)
    for node in (dead, adopter, other):
        node.ask(count=3)
    table.rounds(4)
    adopter.end(adopter.tasks)
    table.nodes.remove(dead)
    table.orphans[adopter.name] = 3  # The store says that they are its own.
    table.rounds(10)
    other.ask(count=20)
    table.rounds(10)
    assert len(other.seated) == 9 - 3
    table.orphans.clear()
    adopter.tasks += [adopter.pool.occupy(adopter.slices[""], "ann", adopter.pool.replica()) for _ in range(3)]
    table.rounds(10)
    assert (len(other.seated), b"node-0" in table.body) == (9 - 3, False)


@pytest.mark.parametrize("seats", [1, 2, 3, 7])
async def test_flooded_nodes_take_turns(seats):
    (table, nodes), served = cluster(seats), Counter()
    for node in nodes:
        node.ask("emergency", 400)
    for _ in range(60):
        table.rounds(2)
        for node in nodes:
            served[node] += len(node.seated)
            node.end(node.seated)
    assert min(served[it] for it in nodes) >= served.total() / 5


async def test_a_reserved_seat_passes_to_an_emergency_while_the_flood_keeps_the_rest():
    table, (first, second, third) = cluster(4)
    first.ask("emergency")
    table.rounds(1)
    first.end(first.tasks)
    first.ask("", 50)
    second.ask("", 50)
    table.rounds(3)
    third.ask("emergency")
    table.rounds(2)
    assert (len(first.seated + second.seated), len(third.seated)) == (3, 1)


async def test_the_weights_of_slices_hold_between_nodes():
    table, (first, second) = cluster(40, size=2)
    first.ask("", 100)
    second.ask("bulk", 100)
    for _ in range(2):
        table.rounds(3)
        first.end(first.seated)
    table.rounds(3)
    assert (len(first.seated), len(second.seated)) == (23, 7)


async def test_calls_under_the_limit_change_nothing_on_the_sheet():
    table, nodes = cluster(1024)
    table.rounds(1)
    before = table.body
    for node in nodes:
        node.ask("", 200)
    table.rounds(1)
    assert ([len(it.seated) for it in nodes], table.body) == ([200] * 3, before)


@pytest.mark.parametrize("seed", range(50))
def test_dividing_wastes_nothing_and_gives_nobody_more_than_it_wants(seed):
    chance = random.Random(seed)
    holdings = {str(it): Holding(0, chance.randint(0, 30), chance.choice([1, 4, 16]), it) for it in range(5)}
    dues = divide(amount := chance.randint(0, 100), holdings)
    assert sum(dues.values()) == min(amount, sum(it.wants for it in holdings.values()))
    assert all(0 <= dues[name] <= it.wants for name, it in holdings.items())


class RatedNode:
    def __init__(self, rate):
        self.stake = Stock("rate", rate, lambda _: None, now=0)

    def call(self, now):
        if served := not self.stake.wait(now=now):
            self.stake.spend()
        return served


@pytest.mark.parametrize("seed", range(12))
def test_the_calls_let_in_by_all_nodes_would_pass_one_bucket(seed):
    chance, table, rate = random.Random(seed), Table(), Rate.parse(("1/s", "20/s", "120/m")[seed % 3])
    for _ in range(3):
        table.join(RatedNode(rate))
    level, served = 0.0, 0
    for _ in range(2500):
        pause = chance.choice([0.001] * 60 + [0.05] * 10 + [2])
        table.now, level = table.now + pause, max(0.0, level - pause * rate)
        node, roll = chance.choice(table.nodes), chance.random()
        if roll < 0.002:
            table.nodes.remove(node)
            table.join(RatedNode(rate))
        elif roll < 0.5:
            table.step(node, chance)
        elif node.call(table.now):
            level, served = level + 1, served + 1
            assert level <= rate.burst + 1e-6
    assert served > 10


@pytest.mark.parametrize("flooded", [1, 3])
def test_flooded_nodes_share_the_whole_rate(flooded):
    table, served = Table(), Counter()
    nodes = [table.join(RatedNode(Rate.parse("10/s"))) for _ in range(3)]
    while table.now < 30:
        table.rounds(1)
        served.update(it for it in nodes[:flooded] for _ in range(5) if it.call(table.now))
    assert 295 <= served.total() <= 310
    assert min(served[it] for it in nodes[:flooded]) > 240 / flooded
