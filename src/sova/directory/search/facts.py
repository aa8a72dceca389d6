"""Every row's facts, laid out so that one row changes in a few microseconds and a filter scans them all at once."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import cos, nan, pi, radians, sin
from sys import intern

import numpy as np

from sova.directory.search.entry import Filter, Near
from sova.directory.search.rows import Mask, mask_of
from sova.model.description import Facts, Location

EARTH_RADIUS_KM = 6371.0
ROWS_PER_DICT_ITEM = 12
"""An item of a dict takes the memory of about this many rows of a column."""


class Amounts:
    """How much of one thing each row has. Operators name their own resources, so most are rare, and get no column."""

    def __init__(self) -> None:
        self._column = array("d")
        self._beyond: dict[int, float] = {}
        """Rows past the column's end. It grows to take them in once that is the smaller way to keep them."""
        self.holders = 0

    def add(self, row: int, amount: float, *, rows: int) -> None:
        self.holders += 1
        if row < len(self._column):
            self._column[row] = amount
            return
        self._beyond[row] = amount
        if len(self._beyond) * ROWS_PER_DICT_ITEM > rows - len(self._column):
            self._column += array("d", [nan]) * (rows - len(self._column))
            for holder, held in self._beyond.items():
                self._column[holder] = held
            self._beyond.clear()

    def remove(self, row: int) -> None:
        self.holders -= 1
        if self._beyond.pop(row, None) is None:
            self._column[row] = nan  # No comparison holds for it.

    def at_least(self, least: float, *, rows: int) -> Mask:
        mask = mask_of([[row for row, amount in self._beyond.items() if amount >= least]], rows)
        mask[: len(self._column)] = np.asarray(self._column) >= least
        return mask


class FactTable:
    def __init__(self) -> None:
        self._amounts: defaultdict[str, Amounts] = defaultdict(Amounts)
        self._keys: list[tuple[str, ...]] = []
        """What each row has an amount of."""
        self._points = array("d")
        """Three numbers a row: where it is on a sphere of radius 1."""

    def add_row(self) -> None:
        self._keys.append(())
        self._points.extend(_point(None))

    def set(self, row: int, facts: Facts) -> None:
        place = facts.location or Location()
        old, new = self._keys[row], _amounts(facts.resources, place)
        for key in old:
            self._amounts[key].remove(row)
        for key, amount in new.items():
            self._amounts[key].add(row, amount, rows=len(self._keys))
        for key in old:
            if not self._amounts[key].holders:
                del self._amounts[key]
        self._keys[row] = tuple(map(intern, new))
        self._points[3 * row : 3 * row + 3] = _point(place)

    def masks(self, only: Filter) -> Iterator[Mask]:
        for key, least in _amounts(only.resources, only).items():
            yield self._amounts.get(key, Amounts()).at_least(least, rows=len(self._keys))
        if only.near:
            cosines = np.einsum("ij,j", np.asarray(self._points).reshape(-1, 3), _point(only.near))
            yield cosines >= cos(min(only.near.km / EARTH_RADIUS_KM, pi)) - 1e-15


def _amounts(resources: Mapping[str, float], place: Location | Filter) -> dict[str, float]:
    """To be in a place is to have 1 of it."""
    places = {f"{kind}:{it}": 1 for kind, it in (("region", place.region), ("country", place.country)) if it}
    return {key.casefold(): amount for key, amount in {**resources, **places}.items()}


def _point(place: Location | Near | None) -> "array[float]":
    if place is None or place.latitude is None or place.longitude is None:
        return array("d", (nan, nan, nan))
    north, east = radians(place.latitude), radians(place.longitude)
    return array("d", (cos(north) * cos(east), cos(north) * sin(east), sin(north)))
