"""An agent's `options`."""

from typing import Literal

from sova.model.settings import Settings


class CoapOptions(Settings, frozen=True, kw_only=True):
    """By default, both are as its link in `/.well-known/core` says."""

    binding: Literal["tasks", "plain"] | None = None
    """`tasks` if it speaks Sova's binding, or `plain` for any resource that answers a POST. By default its link
    decides."""
    format: Literal["json", "cbor"] | None = None
    """How data is sent to it. By default CBOR if its link's `ct` has 60, and otherwise JSON."""
