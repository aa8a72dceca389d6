"""An agent's `options`."""

from typing import Literal

from sova.model.settings import Settings


class CoapOptions(Settings, frozen=True, kw_only=True):
    """By default, both are as its link in `/.well-known/core` says."""

    binding: Literal["tasks", "plain"] | None = None
    format: Literal["json", "cbor"] | None = None
