from sova.directory.search import Entry
from sova.model.description import Description


def entry(name, text, *, described=None, **fields):
    return Entry(name, Description(name, text, **described or {}), **fields)


def names(results):
    return [hit.name for hit in results.hits]


WEATHER = entry("weather", "Forecasts and current conditions for any city.")
TRANSLATOR = entry("translator", "Translates text between languages.")
TRAVEL = entry("travel", "Books flights and hotels.")
