"""Keeps an agent's addresses and credentials from its callers, when its own answers are passed on."""

import re
from collections.abc import Iterable

from sova.model import json
from sova.model.description import without_addresses

MIN_SECRET = 8
"""Anything shorter would turn up in results by chance."""


class Veil:
    """Takes an agent's addresses and credentials out of what it says."""

    def __init__(self, authorities: Iterable[str], secrets: Iterable[str]) -> None:
        self._authorities = sorted(set(authorities), key=len, reverse=True)
        spellings = {form for it in secrets for form in _spellings(it) if it}
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._long = [it.encode() for it in self._secrets if len(it) >= MIN_SECRET]
        self._places = [(it.encode(), _as_address(it)) for it in self._authorities]

    def words(self, text: str) -> str:
        """For errors, where hiding too much does no harm."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return without_addresses(text, self._authorities)

    def result(self, data: bytes) -> bytes:
        """A host that is not written as an address stays: it may be the domain of someone's email."""
        for secret in self._long:
            data = data.replace(secret, b"***")
        for authority, pattern in self._places:
            if authority in data:
                data = pattern.sub(b"the-agent", data)
        return data


def _spellings(secret: str) -> tuple[str, ...]:
    in_json = json.encode(secret).decode()[1:-1]
    return secret, in_json, in_json.replace("/", "\\/")


def _as_address(authority: str) -> re.Pattern[bytes]:
    before = r"(?<![\w.-])" if re.search(r":\d+$", authority) else "(?:(?<=//)|(?<=/\\\\/))"
    return re.compile(rf"{before}{re.escape(authority)}(?![\w-]|\.\w)".encode())
