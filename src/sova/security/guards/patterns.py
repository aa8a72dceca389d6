"""Regular expressions that take time in proportion to their input, whoever wrote them. RE2 also lets go of the GIL."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self


class Pattern(str):
    _program: Any

    @classmethod
    def parse(cls, value: Any) -> Self:
        import re2  # type: ignore[import-untyped]

        if not isinstance(value, str):
            raise ValueError("expected a regular expression; put it in quotes")
        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        pattern = cls(value)
        try:
            pattern._program = re2.compile(value.encode(), options)
        except re2.error:
            raise ValueError("expected a pattern in RE2's syntax, which has no lookaround or backreference") from None
        return pattern

    @classmethod
    def any_of(cls, texts: Iterable[str]) -> Self:
        import re2

        return cls.parse("|".join(map(re2.escape, texts)))

    def occurs_in(self, text: bytes) -> bool:
        return self._program.search(text) is not None


class Patterns:
    """Named ones, compiled on first use. Text that holds none of them is read once."""

    def __init__(self, named: Mapping[str, str]) -> None:
        self._named = named

    @functools.cached_property
    def _any(self) -> Pattern:
        return Pattern.parse("|".join(f"(?:{it})" for it in self._named.values()))

    @functools.cached_property
    def _each(self) -> dict[str, Pattern]:
        return {name: Pattern.parse(it) for name, it in self._named.items()}

    def found_in(self, text: bytes) -> Iterator[str]:
        if self._named and self._any.occurs_in(text):
            yield from (name for name, it in self._each.items() if it.occurs_in(text))
