"""Keeps an agent's addresses and credentials from its callers, when its own answers are passed on."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

from msgspec import UNSET
from msgspec.structs import replace

from sova.model import json
from sova.model.content import Message, Part
from sova.model.description import without_addresses
from sova.model.errors import CallerFault
from sova.model.json import Object
from sova.model.task import StatusUpdate, Task
from sova.net.client import Route

Words: TypeAlias = Callable[[str], str]
"""Takes what callers must not see out of a text."""
Failure = TypeVar("Failure", bound=StatusUpdate | Task)

MIN_SECRET = 8
"""Anything shorter would turn up in results by chance."""
MIN_SECRET_PATH = 24
"""Some hosted servers have the key in the path, which is then longer than this."""
NO_SECRET = re.compile(r"version|^accept|^content-|^user-agent$", re.IGNORECASE)
"""Operators set headers and parameters of these names beside credentials, and their values turn up in results."""


class Veil:
    """Takes an agent's addresses and credentials out of what it says. With a `route`, also that one's latest token."""

    def __init__(self, authorities: Iterable[str], secrets: Iterable[str], route: Route | None = None) -> None:
        self._authorities = sorted(set(authorities), key=len, reverse=True)
        self._fixed, self._route = _spellings(secrets), route

    def _secrets(self) -> list[str]:
        token = self._route and self._route.credential()
        return [*_spellings(it.rpartition(" ")[2] for it in token.secrets()), *self._fixed] if token else self._fixed

    def words(self, text: str) -> str:
        """For errors, where hiding too much does no harm."""
        for secret in self._secrets():
            text = text.replace(secret, "***")
        return without_addresses(text, self._authorities)

    def result(self, data: bytes) -> bytes:
        """A host that is not written as an address stays: it may be the domain of someone's email."""
        for secret in self._secrets():
            if len(secret) >= MIN_SECRET:
                data = data.replace(secret.encode(), b"***")
        for authority in self._authorities:
            if authority.encode() in data:
                data = _as_address(authority).sub(b"the-agent", data)
        return data


def discreet(text: str, addresses: Iterable[str], route: Route) -> str:
    """An agent's own words about a failure, without its address or the credentials that it was shown."""
    addresses = list(addresses)
    shown = (it.rpartition(" ")[2] or it for name, it in route.credentials.items() if not NO_SECRET.search(name))
    return Veil(addresses, [*shown, *(key for it in addresses for key in _keys_in(it))], route).words(text)


def scrubbed(value: Any, words: Words) -> Any:
    """The data of a failure, put through `words` in one pass. If that leaves no JSON, it is given as text."""
    if (hidden := words(text := json.encode(value).decode())) == text:
        return value
    try:
        return json.decode(hidden.encode())
    except CallerFault:
        return hidden


def veiled(failure: Failure, words: Words) -> Failure:
    """What the agent says of it. Its artifacts and files are results, and stay as they are."""
    said = failure.status.message
    status = replace(failure.status, message=said and _message(said, words))
    hidden = replace(failure, status=status, metadata=_fields(failure.metadata, words))
    if isinstance(hidden, Task) and said is not None:  # Some agents repeat it there.
        hidden.history = [_message(it, words) if it.id == said.id else it for it in hidden.history]
    return hidden


def _message(message: Message, words: Words) -> Message:
    return replace(message, parts=[_part(it, words) for it in message.parts], metadata=_fields(message.metadata, words))


def _part(part: Part, words: Words) -> Part:
    data = UNSET if part.data is UNSET else scrubbed(part.data, words)
    return replace(part, text=part.text and words(part.text), data=data, metadata=_fields(part.metadata, words))


def _fields(fields: Object | None, words: Words) -> Object | None:
    return fields and {key: scrubbed(it, words) for key, it in fields.items()}


def _keys_in(address: str) -> Iterator[str]:
    place, _, query = address.partition("?")
    if len(path := place.partition("//")[2].partition("/")[2]) >= MIN_SECRET_PATH:
        yield path
    for name, _, value in (it.partition("=") for it in query.split("&")):
        if len(value) >= MIN_SECRET and not NO_SECRET.search(name):
            yield from (value, unquote(value))


def _spellings(secrets: Iterable[str]) -> list[str]:
    """As they are and as JSON has them, longest first."""
    forms = {form for it in secrets if it for form in (it, json.encode(it).decode()[1:-1])}
    return sorted(forms | {it.replace("/", "\\/") for it in forms}, key=len, reverse=True)


def _as_address(authority: str) -> re.Pattern[bytes]:
    before = r"(?<![\w.-])" if re.search(r":\d+$", authority) else "(?:(?<=//)|(?<=/\\\\/))"
    return re.compile(rf"{before}{re.escape(authority)}(?![\w-]|\.\w)".encode())
