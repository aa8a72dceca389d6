"""Every row's facts, laid out so that one row changes in a microsecond or two and a filter scans them all at once."""

from array import array
from collections.abc import Iterator
from math import cos, nan, pi, radians, sin

import numpy as np

from sova.directory.search.entry import Filter, Near
from sova.directory.search.labels import label
from sova.directory.search.rows import Mask, mask_of
from sova.model.description import Facts, Location

EARTH_RADIUS_KM = 6371.0


class FactTable:
    """Operators name their own resources, so there is no column for each. A row has a run of (key, amount) slots."""

    def __init__(self) -> None:
        self._first_slot, self._slot_count = array("I"), array("I")
        self._points = array("d")
        """Three numbers a row: where it is on a sphere of radius 1."""
        self._keys, self._amounts, self._owners = array("I"), array("d"), array("I")

    def add_row(self) -> None:
        self._first_slot.append(0)
        self._slot_count.append(0)
        self._points.extend(_point(None))

    def set(self, row: int, facts: Facts) -> None:
        place = facts.location or Location()
        amounts = _amounts(Filter(resources=facts.resources, region=place.region, country=place.country))
        first, count = self._first_slot[row], self._slot_count[row]
        self._amounts[first : first + count] = array("d", [nan]) * count  # No comparison holds for it.
        if len(amounts) > count:
            first = self._first_slot[row] = len(self._keys)
            count = self._slot_count[row] = len(amounts)
            self._keys.extend([0] * count)
            self._amounts.extend([nan] * count)
            self._owners.extend([row] * count)
        for slot, (key, amount) in enumerate(amounts, first):
            self._keys[slot], self._amounts[slot] = key, amount
        self._points[3 * row : 3 * row + 3] = _point(place)

    def masks(self, only: Filter) -> Iterator[Mask]:
        for key, least in _amounts(only):
            slots = np.flatnonzero((np.asarray(self._keys) == key) & (np.asarray(self._amounts) >= least))
            yield mask_of([np.asarray(self._owners).take(slots).astype(np.intp)], len(self._first_slot))
        if only.near:
            cosines = np.einsum("ij,j", np.asarray(self._points).reshape(-1, 3), _point(only.near))
            yield cosines >= cos(min(only.near.km / EARTH_RADIUS_KM, pi)) - 1e-15


def _amounts(of: Filter) -> list[tuple[int, float]]:
    """To be in a place is to have 1 of it."""
    amounts = [(label("resource", name), amount) for name, amount in of.resources.items()]
    return amounts + [(label(kind, it), 1) for kind, it in (("region", of.region), ("country", of.country)) if it]


def _point(place: Location | Near | None) -> "array[float]":
    if place is None or place.latitude is None or place.longitude is None:
        return array("d", (nan, nan, nan))
    north, east = radians(place.latitude), radians(place.longitude)
    return array("d", (cos(north) * cos(east), cos(north) * sin(east), sin(north)))
