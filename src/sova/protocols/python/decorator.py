"""`@sova.agent`. It only marks a function; the rest is worked out when its file is served."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__sova_agent__"


@dataclass(frozen=True, slots=True)
class Declared:
    name: str
    description: str
    examples: Sequence[str]
    tags: Sequence[str]
    version: str
    visibility: str | None
    concurrency: int | None


@overload
def agent(function: F, /) -> F: ...


@overload
def agent(
    *,
    name: str = "",
    description: str = "",
    examples: Sequence[str] = (),
    tags: Sequence[str] = (),
    version: str = "1.0.0",
    visibility: Literal["private", "federated", "public"] | None = None,
    concurrency: int | None = None,
) -> Callable[[F], F]: ...


def agent(
    function: F | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    examples: Sequence[str] = (),
    tags: Sequence[str] = (),
    version: str = "1.0.0",
    visibility: str | None = None,
    concurrency: int | None = None,
) -> F | Callable[[F], F]:
    """Makes a function or a generator, async or not, an agent that `sova serve FILE.py` serves.

    Its name and docstring describe it, unless others are given here. It is returned as it was. `concurrency` is how
    many runs it has at once, and the config can lower it. For an agent in the config, only that sets `visibility`.
    """

    def mark(function: F) -> F:
        if not callable(function) or isinstance(function, type):
            raise TypeError('@sova.agent goes on a function; give a name as @sova.agent(name="...")')
        own_name = name or getattr(function, "__name__", "")
        declared = Declared(own_name, description, _texts(examples), _texts(tags), version, visibility, concurrency)
        setattr(function, MARK, declared)
        return function

    return mark if function is None else mark(function)


def _texts(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
