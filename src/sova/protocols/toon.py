"""TOON, a rendering of JSON for language models that writes the keys of a list's rows only once."""

import decimal
from typing import Any

import msgspec

from sova.model import json

MAX_BYTES = 512 * 1024
"""Of JSON. The library is pure Python, and would hold up the node for seconds on what no model can read anyway."""

_with_decimals = msgspec.json.Decoder(float_hook=decimal.Decimal).decode
"""The library would write a large float with the digits of its binary value."""


def fits(value: Any) -> bool:
    return len(json.encode(value)) <= MAX_BYTES


def render(value: Any) -> str:
    """Takes what `sova.model.json` encodes. No number loses or gains a digit. What does not fit stays JSON."""
    if not fits(value):
        return json.encode(value).decode()
    import toon_format  # Few callers ask for it.

    with decimal.localcontext(Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):  # JSON puts no limit on an exponent.
        return toon_format.dumps(_with_decimals(json.encode(value)))
