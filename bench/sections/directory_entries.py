"""Synthetic entries, written straight into a store, and searches for them.

Each entry is on one of a few topics. Its vectors are the topic's with noise added, so a search has real rivals to rank.
"""

import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import numpy as np

from sova.directory.search import text, vectors
from sova.directory.search.model import DIMENSIONS, Model
from sova.home import Home
from sova.model.description import Cost, Description, Facts, Interface, Location, Provider, Skill
from sova.model.ids import new_id
from sova.security.vault import Vault, kept_secret
from sova.store import Store
from sova.store.records import AgentRecord

TOPICS = list(json.loads(Path(__file__).parent.with_name("needs.json").read_text())["agents"].items())
WORDS = ["".join(it) for it in itertools.product("bdfgklmnprstvz", "aeiou", repeat=2)]
REGIONS = ["north", "south", "east", "west"]
TTL = 3600
"""No lease lapses during a run."""
BATCH = 5_000
NOISE = 0.04
"""In each dimension. It leaves a cosine of about 0.8 with the topic."""
FILTERS = [
    {"protocol": "a2a", "resource": "gpu:1"},
    {"protocol": "a2a", "tag": "tier-1", "input": "text/plain"},
    {"protocol": "mcp", "region": "north", "provider": "provider-3"},
]


def name(number: int) -> str:
    return f"entry-{number:07}"


def description(number: int) -> Description:
    title, topic = TOPICS[number % len(TOPICS)]
    words = random.choices(WORDS, k=8)
    return Description(
        name=f"{title} {words[0]}",
        description=f"{topic['description']} {' '.join(words[1:5])}",
        version="1.0.0",
        provider=Provider(f"provider-{random.randrange(10)}"),
        input_modes=["text/plain"],
        skills=[Skill(words[5], words[5], " ".join(words[6:]), [f"tier-{random.randrange(3)}"])],
        interfaces=[Interface(protocol=random.choice(("a2a", "a2a", "mcp")))],
    )


def card(number: int) -> dict[str, object]:
    """For adding through the API. Nothing calls its address."""
    about = description(number)
    skills = msgspec.to_builtins(about.skills)
    return {"name": about.name, "description": about.description, "url": "http://agent.invalid", "skills": skills}


def searches() -> Iterator[str]:
    needs = [need for _, topic in TOPICS for need in topic["needs"]]
    while True:
        yield "/api/search?" + urlencode({"q": random.choice(needs), **random.choice(FILTERS)})


class NoisyModel:
    """Stands in for the model, and bears its id."""

    def __init__(self, model: Model) -> None:
        self.id = model.id
        self._topics = np.array([model.embed(f"{title}: {topic['description']}") for title, topic in TOPICS])
        self._random = np.random.default_rng(0)

    def vectors(self, numbers: range, descriptions: list[Description]) -> list[bytes]:
        passages = [text.passages(it) for it in descriptions]
        topics = self._topics[np.repeat(np.array(numbers) % len(TOPICS), [1 + len(it) for it in passages])]
        made = iter(topics + NOISE * self._random.standard_normal((len(topics), DIMENSIONS), np.float32))
        self.embed = lambda _: next(made)
        return [vectors.embed(it, self) for it in passages]


async def seed(home: Home, numbers: range, model: NoisyModel, *, leases: int, priced: bool = False) -> None:
    """The first `leases` entries get a lease. If `priced`, all have a cost."""
    home.path.mkdir(exist_ok=True)
    settings = Vault(kept_secret(home.secret)).seal(b"{}")
    store = Store(home.store)

    def record(number: int, about: Description, meaning: bytes) -> AgentRecord:
        price = Cost(random.randrange(1, 100) / 100) if priced else None
        facts = msgspec.json.encode(Facts({"gpu": random.randrange(3)}, Location(random.choice(REGIONS)), price))
        return AgentRecord(
            *(new_id(), name(number), name(number)),
            ttl=TTL if number < leases else None,
            settings=settings,
            declared_facts=facts,
            facts=facts,
            description=msgspec.json.encode(about),
            vectors=meaning,
            interfaces=b"[]",
        )

    try:
        for start in range(0, len(numbers), BATCH):
            batch = numbers[start : start + BATCH]
            descriptions = list(map(description, batch))
            await store.entries.save(list(map(record, batch, descriptions, model.vectors(batch, descriptions))))
    finally:
        await store.close()
