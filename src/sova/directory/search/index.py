"""The index: entries by name, and hybrid search over them. One thread at a time may use it.

Each entry is a row in a few flat tables, and its description is not kept. A search turns its filter into a mask of
rows, and ranks only those.
"""

from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sova.directory.search import text, vectors
from sova.directory.search.entry import Entry, Filter, Hit, Results, check_search
from sova.directory.search.facts import FactTable
from sova.directory.search.keywords import KeywordTable
from sova.directory.search.labels import labels_of, labels_wanted
from sova.directory.search.model import Model
from sova.directory.search.postings import Postings
from sova.directory.search.ranking import rank, weakness
from sova.directory.search.rows import Mask, mask_of
from sova.model.description import Facts

MAX_BEGINNINGS = 512
"""That are remembered. They come from allow lists and roles, and each takes a byte a row."""


class Analysis(NamedTuple):
    """The slow part of adding an entry, which any thread may do."""

    keywords: Mapping[int, int]
    labels: Mapping[int, int]
    vectors: bytes


def analyse(entry: Entry, model: Model | None, *, embed: bool = True) -> Analysis:
    passages = text.passages(entry.description)
    if vectors.is_current(entry.vectors, passages, model):
        meaning = entry.vectors
    else:
        meaning = vectors.embed(passages, model) if model and embed else b""
    return Analysis(text.keywords(entry.name, entry.description), labels_of(entry), meaning)


class Index:
    def __init__(self, model: Model | None = None) -> None:
        self.model = model
        self._rows: dict[str, int] = {}
        self._names: list[str] = []
        self._retired: list[int] = []
        """Rows that are out of use, but still have postings."""
        self._free: list[int] = []
        self._used, self._shown = array("B"), array("B")
        self._visibility = array("I")
        self._visibility_codes: dict[str, int] = {}
        self._starting: dict[str, bytearray] = {}
        """For each beginning that a filter has named, whether each row's name has it."""
        self._labels = Postings()
        self._facts = FactTable()
        self._keywords = KeywordTable()
        self._vectors = vectors.VectorTable()

    def put(self, entry: Entry) -> bytes:
        """Adds or replaces an entry. Returns its vectors, which are empty if there is no model to make them."""
        return self.put_many([entry])[0]

    def put_many(self, entries: Sequence[Entry]) -> list[bytes]:
        analyses = [analyse(it, self.model) for it in entries]
        self.add(list(zip(entries, analyses, strict=True)))
        return [it.vectors for it in analyses]

    def add(self, batch: Sequence[tuple[Entry, Analysis]]) -> None:
        latest = {entry.name: (entry, analysis) for entry, analysis in batch}.values()
        rows = [self._place(entry, analysis.vectors) for entry, analysis in latest]
        self._labels.add(rows, [analysis.labels for _, analysis in latest])
        self._keywords.add(rows, [analysis.keywords for _, analysis in latest])

    def remove(self, name: str) -> None:
        if (row := self._rows.pop(name, None)) is None:
            return
        self._names[row] = ""
        self._used[row] = self._shown[row] = False
        self._keywords.clear(row)
        self._vectors.set(row, b"")
        self._facts.set(row, Facts())
        self._retired.append(row)
        if len(self._retired) > len(self._rows) // 4:  # So that a sweep's cost is spread over many removals.
            for postings in (self._labels, self._keywords.postings):
                postings.keep(np.array(self._used, np.bool_))
            self._free += self._retired
            self._retired.clear()

    def set_facts(self, name: str, facts: Facts) -> None:
        if (row := self._rows.get(name)) is not None:
            self._facts.set(row, facts)

    def set_hidden(self, name: str, hidden: bool) -> None:
        if (row := self._rows.get(name)) is not None:
            self._shown[row] = not hidden

    def unembedded(self) -> list[str]:
        if self.model is None:
            return []
        rows = np.flatnonzero(np.array(self._used, np.bool_) & ~self._vectors.made_by(self.model))
        return [self._names[row] for row in rows.tolist()]

    def find(self, need: str, only: Filter | None = None, limit: int = 10) -> Results:
        """As `Search.find`."""
        only = only or Filter()
        check_search(need, only, limit)
        allowed = self._allowed(only)
        if need.strip():
            ranked = rank(need, allowed, limit, self._keywords, self._vectors, self.model)
            judged = zip(ranked, weakness(need, ranked, self._keywords), strict=True)
            hits = [Hit(self._names[row], sense + words, sense, words, weak) for (row, sense, words), weak in judged]
        else:
            hits = [Hit(self._names[row], 0.0, 0.0, 0.0) for row in np.flatnonzero(allowed)[:limit].tolist()]
        return Results("hybrid" if self.model else "keyword", hits)

    def _place(self, entry: Entry, meaning: bytes) -> int:
        self.remove(entry.name)
        row = self._rows[entry.name] = self._free.pop() if self._free else self._add_row()
        self._names[row] = entry.name
        self._used[row], self._shown[row] = True, not entry.hidden
        for start, rows in self._starting.items():
            rows[row] = entry.name.startswith(start)
        self._visibility[row] = self._visibility_codes.setdefault(entry.visibility, len(self._visibility_codes))
        self._facts.set(row, entry.facts or entry.description.facts or Facts())
        self._vectors.set(row, meaning)
        return row

    def _add_row(self) -> int:
        self._names.append("")
        for column in (self._used, self._shown, self._visibility, *self._starting.values()):
            column.append(0)
        for table in (self._facts, self._keywords, self._vectors):
            table.add_row()
        return len(self._names) - 1

    def _allowed(self, only: Filter) -> Mask:
        allowed = np.array(self._shown, np.bool_)
        if only.visibility is not None:
            seen = np.array([it in only.visibility for it in self._visibility_codes], np.bool_)
            allowed &= seen.take(np.asarray(self._visibility))
        if only.names is not None:
            allowed &= self._named(only.names)
        for labels in labels_wanted(only):
            allowed &= mask_of([rows for rows, _ in self._labels.find(labels)], len(allowed))
        for mask in self._facts.masks(only):
            allowed &= mask
        return allowed

    def _named(self, names: Sequence[str]) -> Mask:
        named = np.zeros(len(self._names), np.bool_)
        named[[self._rows[it] for it in names if it in self._rows]] = True
        for start in (it[:-1] for it in names if it.endswith("*")):
            if start not in self._starting:
                if len(self._starting) >= MAX_BEGINNINGS:
                    del self._starting[next(iter(self._starting))]
                self._starting[start] = bytearray(it.startswith(start) for it in self._names)
            named |= np.array(self._starting[start], np.bool_)
        return named
