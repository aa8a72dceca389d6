"""A directory in a file, which is searched with no server. `sova directory export` writes one."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from sova.directory.query import read_filter
from sova.directory.search import Candidate, Entry, Mode, select
from sova.directory.search.index import Index
from sova.directory.search.model import Model
from sova.directory.settings import ModelSource
from sova.model import json
from sova.model.description import Description, Facts
from sova.model.errors import ConfigError

FORMAT = 1


class Listed(Struct, omit_defaults=True):
    name: str
    url: str
    description: Description
    facts: Facts
    vectors: bytes = b""


class Match(Struct):
    name: str
    score: float
    explanation: str
    url: str
    description: Description
    facts: Facts


class _File(Struct):
    sova_directory: int
    agents: list[Listed]


class Directory:
    """Searches a file from `sova directory export`, with no server."""

    def __init__(self, agents: Iterable[Listed], model: str | Path | None = None) -> None:
        """`model` is as `search.model` in sova.yaml. If it cannot be had, search is by keyword, with a warning."""
        self._agents = {it.name: it for it in agents}
        self._index = Index(_load(ModelSource.default() if model is None else ModelSource.parse(model)))
        entries = [Entry(it.name, it.description, facts=it.facts, vectors=it.vectors) for it in self]
        for it, vectors in zip(self, self._index.put_many(entries), strict=True):
            it.vectors = vectors

    @classmethod
    def load(cls, path: str | Path, model: str | Path | None = None) -> Self:
        """`model` is as `search.model` in sova.yaml. Raises ConfigError for a file that is no export."""
        try:
            file = json.decoder(_File).decode(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf"))
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ConfigError(f"{path} was not written by `sova directory export`: {error}") from None
        if file.sova_directory != FORMAT:
            raise ConfigError(f"{path} has format {file.sova_directory}, and this Sova reads {FORMAT}; export it again")
        return cls(file.agents, model)

    def dump(self) -> bytes:
        return msgspec.json.format(json.encode(_File(FORMAT, list(self)))) + b"\n"

    def __iter__(self) -> Iterator[Listed]:
        return iter(self._agents.values())

    def __len__(self) -> int:
        return len(self._agents)

    @property
    def mode(self) -> Mode:
        return "hybrid" if self._index.model else "keyword"

    def search(self, need: str, limit: int = 10, **filters: str | Sequence[str]) -> list[Match]:
        """Best first. Filters are those of `/api/search`, such as `tag="maps"` or `resource=["gpu:1"]`."""
        conditions = (
            (name, it) for name, given in filters.items() for it in ([given] if type(given) is str else given)
        )
        hits = self._index.find(need, read_filter(conditions), limit).hits
        facts = {hit.name: self._agents[hit.name].facts for hit in hits}
        candidates = [Candidate(it.name, it.relevance, None, facts[it.name].load, facts[it.name].cost) for it in hits]
        chosen = ((choice, self._agents[choice.name]) for choice in select(candidates, now=0))
        return [
            Match(it.name, choice.score, choice.explanation, it.url, it.description, it.facts) for choice, it in chosen
        ]


def _load(source: str) -> Model | None:
    try:
        return Model(source) if source else None
    except ConfigError as error:
        warnings.warn(f"search is by keyword only: {error}", stacklevel=2)
        return None
