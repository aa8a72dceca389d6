"""A search's filters as people write them: in a URL, on the command line and in Python."""

from collections.abc import Iterable
from math import isfinite

from sova.directory.search import Filter, Near
from sova.model.errors import InvalidParams

FILTERS = {
    "protocol": "It speaks this, such as a2a or mcp. Repeat it to allow several.",
    "tag": "It has this tag. May be repeated.",
    "input": "It takes this media type, such as image/png or image/*. May be repeated.",
    "output": "It gives this media type. May be repeated.",
    "provider": "It comes from this organization.",
    "resource": "It has at least this much, such as gpu:1 or memory:16. May be repeated.",
    "region": "It is in this region.",
    "country": "It is in this country, such as DE.",
    "near": "It is within LATITUDE,LONGITUDE,KM.",
}


def read_filter(conditions: Iterable[tuple[str, str]]) -> Filter:
    """Raises InvalidParams, also for a filter that is misspelt: ignoring it would find what was ruled out."""
    given: dict[str, list[str]] = {name: [] for name in FILTERS}
    for name, value in conditions:
        if name not in given:
            raise InvalidParams(f"there is no filter {name[:60]!r}; choose from {', '.join(FILTERS)}")
        given[name].append(value)

    def one(name: str) -> str:
        if len(given[name]) > 1:
            raise InvalidParams(f"`{name}` may be given only once")
        return "".join(given[name])

    return Filter(
        protocols=given["protocol"],
        tags=given["tag"],
        inputs=given["input"],
        outputs=given["output"],
        provider=one("provider"),
        resources=dict(map(_resource, given["resource"])),
        region=one("region"),
        country=one("country"),
        near=Near(*_numbers(near, 3, "`near` is written like 52.5,13.4,100")) if (near := one("near")) else None,
    )


def _resource(text: str) -> tuple[str, float]:
    name, _, amount = text.replace("=", ":").partition(":")
    return name.removesuffix(">"), _numbers(amount or "1", 1, "`resource` is written like gpu:1")[0]


def _numbers(text: str, count: int, advice: str) -> list[float]:
    try:
        numbers = list(map(float, text.split(",")))
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(isfinite, numbers)):
        raise InvalidParams(advice)
    return numbers
