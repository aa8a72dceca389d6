"""The filters that follow from a description, as terms: those that an entry has, and those that a filter wants."""

from collections.abc import Iterator
from functools import lru_cache

from sova.directory.search.entry import Entry, Filter
from sova.directory.search.text import parts_of, term


@lru_cache(maxsize=4096)
def _label(kind: str, value: str) -> int:
    return term(f"{kind}:{value.strip().casefold()}")


def labels_of(entry: Entry) -> dict[int, int]:
    description = entry.description
    parts = parts_of(description)
    pairs = {("protocol", it.protocol) for it in description.interfaces}
    pairs.update(("tag", tag) for part in parts for tag in part.tags)
    if description.provider:
        pairs.add(("provider", description.provider.organization))
    for kind, mode in {
        *(("input", mode) for part in parts for mode in part.input_modes),
        *(("output", mode) for part in parts for mode in part.output_modes),
    }:
        family, media_type = _media_type(mode)
        pairs.update([(kind, media_type), (f"{kind} family", family)])
    return {_label(*pair): 1 for pair in pairs}


def labels_wanted(only: Filter) -> Iterator[list[int]]:
    """An entry must have a label from each list."""
    if only.protocols:
        yield [_label("protocol", it) for it in only.protocols]
    if only.provider:
        yield [_label("provider", only.provider)]
    for tag in only.tags:
        yield [_label("tag", tag)]
    for kind, modes in (("input", only.inputs), ("output", only.outputs)):
        for family, media_type in map(_media_type, modes):
            if family != "*":
                own = _label(f"{kind} family", family) if media_type.endswith("/*") else _label(kind, media_type)
                yield [own, _label(kind, f"{family}/*"), _label(kind, "*/*")]


def _media_type(mode: str) -> tuple[str, str]:
    """Its family, and itself without parameters. Many cards say just `text`, which is read as `text/*`."""
    family, _, subtype = mode.partition(";")[0].strip().partition("/")
    return family, f"{family}/{subtype or '*'}"
