"""TOON, a rendering of JSON for language models that writes the keys of a list's rows only once."""

import decimal
from typing import Any

import msgspec


def render(value: Any) -> str:
    """Takes what `sova.model.json` encodes. No number loses a digit."""
    import toon_format  # Few callers ask for it.

    with decimal.localcontext(Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):  # JSON puts no limit on an exponent.
        return toon_format.dumps(value, default=msgspec.to_builtins)
