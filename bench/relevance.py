"""How well search finds the right agent: `python -m bench.relevance CORPUS_PATH`.

The folder, or `search/` within it, holds a folder for each set, with `agents.jsonl` and `queries.jsonl`.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import log2
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import msgspec
import numpy as np
from rich.console import Console
from rich.table import Table

from sova.directory.search import DEFAULT_MODEL, Entry
from sova.directory.search.index import Index
from sova.directory.search.model import Model
from sova.model.description import Description

NEEDS = json.loads(Path(__file__).with_name("needs.json").read_text())
SMALL_SIZES = (1, 3, 5)
SMALL_TRIALS = 2_000

Finder = Callable[[str], list[str]]


@dataclass
class Dataset:
    name: str
    entries: dict[str, Entry]
    queries: list[tuple[str, list[str]]]
    """Each with the names of the entries that are relevant to it."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        entries = {
            it["id"]: Entry(it["id"], msgspec.convert(it, Description)) for it in _lines(folder / "agents.jsonl")
        }
        return cls(folder.name, entries, [(it["query"], it["relevant"]) for it in _lines(folder / "queries.jsonl")])

    @classmethod
    def everyday(cls) -> Self:
        """Terse agents, and short needs that seldom share a word with them."""
        agents = NEEDS["agents"].items()
        entries = {name: Entry(name, Description(name, it["description"])) for name, it in agents}
        return cls(
            "everyday (model-labelled)", entries, [(need, [name]) for name, it in agents for need in it["needs"]]
        )


def _lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def sova(entries: Iterable[Entry], model: Model | None) -> Finder:
    index = Index(model)
    for entry in entries:
        entry.vectors = index.put(entry)
    return lambda need: [hit.name for hit in index.find(need, limit=5).hits]


def plain(entries: Sequence[Entry], model: Model) -> Finder:
    """The same model, with one unprocessed text for each entry and nothing else."""
    parts = ((it.description, *it.description.skills) for it in entries)
    vectors = np.array([model.embed(" ".join(f"{it.name} {it.description}" for it in each)) for each in parts])
    return lambda need: [entries[row].name for row in np.argsort(-(vectors * model.embed(need)).sum(axis=1))[:5]]


def ndcg(found: Sequence[str], relevant: Sequence[str]) -> float:
    gains = [1 / log2(rank + 2) for rank in range(5)]
    return sum(gain for gain, name in zip(gains, found, strict=False) if name in relevant) / sum(gains[: len(relevant)])


def quality(dataset: Dataset, find: Finder) -> tuple[float, float, float, float]:
    """nDCG@5 on all queries, on the even and on the odd ones; and the share that got no answer."""
    answers = [(find(need), relevant) for need, relevant in dataset.queries]
    scores = [ndcg(*answer) for answer in answers]
    return fmean(scores), fmean(scores[::2]), fmean(scores[1::2]), fmean(not found for found, _ in answers)


def restraint(dataset: Dataset, size: int, model: Model) -> tuple[float, float, float]:
    """Among `size` entries, of which one is relevant: real needs with no answer; nonsense and lacking ones with one."""
    chance = random.Random(0)
    whole = sova(dataset.entries.values(), model) if size == len(dataset.entries) else None
    outcomes = []
    for trial in range(SMALL_TRIALS):
        need, relevant = dataset.queries[trial % len(dataset.queries)]
        others = chance.sample([name for name in dataset.entries if name != relevant[0]], size - 1)
        find = whole or sova((dataset.entries[name] for name in (relevant[0], *others)), model)
        nonsense, lacking = (NEEDS[kind][trial % len(NEEDS[kind])] for kind in ("nonsense", "lacking"))
        outcomes.append((not find(need), bool(find(nonsense)), bool(find(lacking))))
    unanswered, nonsense_answered, lacking_answered = map(fmean, zip(*outcomes, strict=True))
    return unanswered, nonsense_answered, lacking_answered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the model hub, or a folder")
    options = parser.parse_args()
    datasets = [Dataset.read(it.parent) for it in sorted(options.corpus.rglob("queries.jsonl"))]
    if not datasets:
        parser.error(f"there is no queries.jsonl under {options.corpus}")
    model = Model(options.model)
    model.embed = cache(model.embed)  # type: ignore[method-assign]

    ranking = Table("Set", "Method", "nDCG@5", "Even half", "Odd half", "No answer")
    nothing = Table("Set", "Entries", "Real need, no answer", "Nonsense, answered", "Lacking, answered")
    for dataset in (*datasets, Dataset.everyday()):
        entries = list(dataset.entries.values())
        methods = {"keyword only": sova(entries, None), "plain MiniLM": plain(entries, model)}
        for method, find in (methods | {"Sova": sova(entries, model)}).items():
            *scores, unanswered = quality(dataset, find)
            ranking.add_row(dataset.name, method, *(f"{it:.3f}" for it in scores), f"{unanswered:.1%}")
        for size in (*(it for it in SMALL_SIZES if it < len(entries)), len(entries)):
            nothing.add_row(dataset.name, str(size), *(f"{it:.1%}" for it in restraint(dataset, size, model)))
    Console(width=120).print(ranking, nothing)


if __name__ == "__main__":
    main()
