"""What an agent says about itself, whatever the format that it said it in."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from sova.model import json
from sova.model.content import Value
from sova.model.errors import InvalidParams
from sova.model.json import Object

MAX_RESOURCES = 64
"""Facts are sent often and filtered on, so they stay small."""

_Amount = Annotated[float, Meta(ge=0, le=1e18)]
_Label = Annotated[str, Meta(max_length=100)]


class Location(Value, forbid_unknown_fields=True):
    region: _Label = ""
    """Any name that the operator uses for a place: `eu-west`, `ward-3`."""
    country: Annotated[str, Meta(pattern=r"^([A-Za-z]{2})?\Z")] = ""
    """Its two-letter code, such as `DE`."""
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    """In degrees north."""
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    """In degrees east."""

    def __post_init__(self) -> None:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both `latitude` and `longitude`, or neither")
        self.country = self.country.upper()


class Cost(Value, forbid_unknown_fields=True):
    amount: _Amount
    """The price."""
    currency: _Label = ""
    """What it is in, such as `EUR`."""
    per: _Label = "call"
    """What it is for."""


class Facts(Value, forbid_unknown_fields=True):
    """How an agent is placed to work just now. They change often, and apart from its description."""

    resources: dict[str, float] = {}
    """`gpu` is a count, `memory` is in GiB and `battery` is a percentage. Other names are the operator's."""
    location: Location | None = None
    """Where it is."""
    cost: Cost | None = None
    """What it charges."""
    load: Annotated[float, Meta(ge=0, le=1)] | None = None
    """From 0, idle, to 1, full."""

    @classmethod
    def read(cls, value: Any) -> Self:
        """Raises InvalidParams, which names the field."""
        return cls().patched(value)

    def patched(self, patch: Any) -> Self:
        """The facts after an RFC 7386 merge patch. Raises InvalidParams, which names the field."""
        if type(patch) is not dict:
            raise InvalidParams("facts must be an object with any of resources, location, cost and load")
        merged = _merged(msgspec.to_builtins(self), patch)
        if type(resources := merged.get("resources")) is dict:
            _check_resources(resources)
        try:
            return msgspec.json.decode(json.encode(merged), type=type(self))
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            raise InvalidParams(f"facts{path.rstrip('`')}: {_in_plain_words(problem)}") from None


def _merged(target: Any, patch: Any) -> Any:
    if type(patch) is not dict:
        return patch
    merged = dict(target) if type(target) is dict else {}
    for given, value in patch.items():
        key = given.lower()
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged


def _check_resources(resources: Object) -> None:
    if len(resources) > MAX_RESOURCES:
        raise InvalidParams(f"facts.resources: at most {MAX_RESOURCES} may be named")
    for name, amount in resources.items():
        if not re.fullmatch(r"[a-z0-9][a-z0-9._/-]{0,63}", name):
            raise InvalidParams(f"facts.resources: {name[:70]!r} cannot be a name; use up to 64 of a-z 0-9 . _ / -")
        most, unit = _UNITS.get(name, (1e18, "a number, 0 or more"))
        if type(amount) not in (int, float, Decimal) or not 0 <= amount <= most:
            raise InvalidParams(f"facts.resources.{name}: expected {unit}")


_UNITS = {
    "gpu": (1e18, "a number of GPUs, 0 or more"),
    "memory": (1e18, "a number of GiB, 0 or more"),
    "battery": (100, "a percentage, from 0 to 100"),
}


def _in_plain_words(problem: str) -> str:
    if "regex" in problem:
        return "expected a two-letter code, such as DE"
    problem = re.sub(r"`(float|int)( \| null)?`", "a number", problem).replace("`str`", "text").replace(" | null", "")
    problem = problem.replace("Object contains unknown field", "there is no field").replace("Object missing", "lacks")
    return (problem[0].lower() + problem[1:])[:200]


class Skill(Value):
    id: str = ""
    name: str = ""
    description: str = ""
    tags: Sequence[str] = ()
    examples: Sequence[str] = ()
    input_modes: Sequence[str] = ()
    output_modes: Sequence[str] = ()
    unknown: Object | None = None
    input_schema: Object | None = None
    output_schema: Object | None = None


class Extension(Value):
    uri: str
    description: str = ""
    required: bool = False
    params: Object | None = None


class Provider(Value):
    organization: str = ""
    url: str = ""


SLIM = "https://a2a-protocol.org/bindings/experimental-slimrpc"
"""The binding of A2A that has a name in a SLIM network for its address."""


class Interface(Struct, frozen=True, omit_defaults=True, gc=False):
    """One way to call the agent."""

    url: str = ""
    protocol: str = ""
    """In lower case: a2a, mcp, anp, wot, acp, aconp, http, or whatever else the document names."""
    binding: str = ""
    """The protocol's own name for a transport, such as JSONRPC or streamable-http."""
    version: str = ""
    """Of the protocol. Empty if the document does not say."""
    tenant: str = ""


class Authentication(Struct, frozen=True, omit_defaults=True, gc=False):
    """A hint at one kind of credential that the agent takes."""

    scheme: str
    """In lower case: bearer, basic, apikey, oauth2, oidc, mtls, didwba, or whatever else the document names."""
    name: str = ""
    """Of the header or parameter that holds an API key."""
    location: str = ""
    """header, query or cookie."""
    url: str = ""
    """Where to get a token, or OpenID Connect's configuration."""


class Link(Struct, frozen=True, omit_defaults=True, gc=False):
    """Another document, which says more about the agent."""

    url: str
    media_type: str = ""


class Package(Struct, frozen=True, omit_defaults=True, gc=False):
    """Something to install that runs the agent."""

    registry: str
    name: str
    version: str = ""
    binding: str = ""
    """How it is spoken to once it runs, such as stdio."""


class Description(Value):
    """It may hold the agent's addresses, so callers are given only what `shown` returns."""

    name: str
    description: str = ""
    version: str = ""
    provider: Provider | None = None
    documentation_url: str = ""
    icon_url: str = ""
    input_modes: Sequence[str] = ()
    output_modes: Sequence[str] = ()
    skills: Sequence[Skill] = ()
    extensions: Sequence[Extension] = ()
    streams: bool = False
    has_extended: bool = False
    """The agent tells more to callers who have proved who they are."""
    unknown: Object | None = None
    """Fields of an A2A card that Sova has no name for, and passes on."""
    identifier: str = ""
    tags: Sequence[str] = ()
    examples: Sequence[str] = ()
    """Sample requests that belong to no one skill."""
    interfaces: Sequence[Interface] = ()
    authentication: Sequence[Authentication] = ()
    links: Sequence[Link] = ()
    packages: Sequence[Package] = ()
    created_at: str = ""
    """When the document was written, as RFC 3339 has it."""
    facts: Facts | None = None
    oddities: Sequence[str] = ()
    """What is wrong with the document, though not enough to refuse it."""
    unread: Sequence[str] = ()
    """The document's fields that are kept in `original` only."""
    format: str = ""
    original: bytes = b""
    """The document, byte for byte. For one agent out of several, its own entry as JSON."""

    def shown(self, addresses: Iterable[str] = ()) -> "Description":
        """The form for callers, with no address of the agent and no original bytes.

        `addresses` are other URLs at which the agent is known to be. Interfaces keep only their protocol.
        """
        hide = _Hider([*addresses, *(it.url for it in self.interfaces), *(it.url for it in self.links)])
        return replace(
            self,
            name=hide.text(self.name),
            version=hide.text(self.version),
            description=hide.text(self.description),
            provider=self.provider and Provider(hide.text(self.provider.organization), hide.link(self.provider.url)),
            documentation_url=hide.link(self.documentation_url),
            icon_url=hide.link(self.icon_url),
            skills=[hide.skill(it) for it in self.skills],
            # An extension's URI is a name that both sides must agree on, so it stays.
            extensions=[
                replace(it, description=hide.text(it.description), params=hide.fields(it.params))
                for it in self.extensions
            ],
            unknown=hide.fields(self.unknown),
            identifier=hide.link(self.identifier),
            tags=hide.texts(self.tags),
            examples=hide.texts(self.examples),
            interfaces=list(dict.fromkeys(replace(it, url="", tenant="") for it in self.interfaces)),
            authentication=list(dict.fromkeys(replace(it, url="") for it in self.authentication)),
            links=(),
            packages=[it for it in self.packages if hide.link(it.name)],
            oddities=hide.texts(self.oddities),
            unread=(),
            original=b"",
        )


def without_addresses(text: str, urls: Iterable[str]) -> str:
    return _Hider(urls).text(text)


class _Hider:
    """Takes the hosts of some URLs, on any port, out of text."""

    def __init__(self, urls: Iterable[str]) -> None:
        self._hosts = sorted(set(filter(None, map(_host, urls))), key=len, reverse=True)

    def text(self, words: str) -> str:
        lower = words.lower()
        for host in (it for it in self._hosts if it in lower):
            name = re.escape(host)
            # A bare name such as `weather` is a word too, so it needs its scheme or its port.
            form = name if re.search("[.:]", host) else rf"(?:(?<=//){name}|{name}(?=:\d))"
            words = re.sub(rf"{form}(?::\d+)?(?![a-z0-9-])", "the-agent", words, flags=re.IGNORECASE)
        return words

    def texts(self, texts: Sequence[str]) -> Sequence[str]:
        return [self.text(it) for it in texts] or ()

    def link(self, url: str) -> str:
        return url if self.text(url) == url else ""

    def value(self, value: Any) -> Any:
        if type(value) is dict:
            return {self.text(key): self.value(it) for key, it in value.items()}
        if type(value) is list:
            return [self.value(it) for it in value]
        return self.text(value) if type(value) is str else value

    def fields(self, fields: Object | None) -> Object | None:
        return fields and ({key: it for key, it in fields.items() if self.value({key: it}) == {key: it}} or None)

    def skill(self, skill: Skill) -> Skill:
        return replace(
            skill,
            id=self.text(skill.id),
            name=self.text(skill.name),
            description=self.text(skill.description),
            tags=self.texts(skill.tags),
            examples=self.texts(skill.examples),
            unknown=self.fields(skill.unknown),
            input_schema=self.value(skill.input_schema),
            output_schema=self.value(skill.output_schema),
        )


def _host(url: str) -> str:
    try:
        host = urlsplit(url if "//" in url or url.startswith("/") else f"//{url}").hostname or ""
    except ValueError:
        return ""
    return f"[{host}]" if ":" in host else host
