"""What A2A's own SDK, of either generation, would make of a card. No I/O."""

import copy
from collections.abc import Iterator

from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.types import AgentCard as OldCard
from google.protobuf.json_format import ParseError
from pydantic import ValidationError
from yarl import URL

from sova.doctor.findings import Finding, note, problem, warning
from sova.doctor.risks import EVERYWHERE
from sova.formats.a2a import GRPC
from sova.model.description import Description, Interface
from sova.model.errors import VersionNotSupported
from sova.model.json import Object
from sova.net.address import is_loopback, without_query
from sova.protocols.a2a.outbound.candidates import PLACEHOLDERS, parse_url
from sova.protocols.a2a.wire import V01, dialect_of

MAX_ODDITIES = 5
PUBLISH = "have the card name the address that callers use; behind Sova, that is `public_url`"


def readability(card: Object, unversioned: Object) -> Iterator[Finding]:
    """`card` is what a 1.0 client is sent, and `unversioned` what one gets that names no version."""
    try:
        parse_agent_card(copy.deepcopy(card))
    except (ParseError, TypeError) as error:
        yield problem(f"a2a-sdk 1.x cannot read it: {error}", "give that field the type that the specification has")
    try:
        OldCard.model_validate(unversioned)
    except ValidationError as error:
        first = error.errors()[0]
        text = f"a2a-sdk 0.3 cannot read it: `{'.'.join(map(str, first['loc']))}`: {first['msg'].lower()}"
        if "supportedInterfaces" in unversioned:
            yield warning(text, "if such clients matter, add 0.3's fields and serve 0.3 too, or put it behind Sova")
        else:
            yield problem(text, "give that field as the specification has it")


def content(about: Description) -> Iterator[Finding]:
    for oddity in about.oddities[:MAX_ODDITIES]:
        yield warning(oddity, "correct the card")
    if len(about.oddities) > MAX_ODDITIES:
        yield note(f"{len(about.oddities) - MAX_ODDITIES} more fields are odd", "`sova describe` lists them")
    for extension in (it for it in about.extensions if it.required):
        text = f"it requires the extension {extension.uri}, which a stock client does not ask for"
        yield warning(text, "drop `required`, unless the agent cannot work without it")


def version(interface: Interface) -> Finding | None:
    try:
        if not interface.version or dialect_of(interface.version) is not V01:
            return None
    except VersionNotSupported:
        pass
    text = f"the card gives {interface.version!r} as its `protocolVersion`, which no current client speaks"
    return problem(text, "write A2A's version, 1.0 or 0.3, and not the agent's own")


def address(interface: Interface, given: URL) -> Finding | None:
    """What is wrong with where the card sends a client that fetched it from `given`."""
    named, url = repr(without_query(interface.url)), parse_url(interface, given)
    if url is None or (interface.binding != GRPC and "://" not in interface.url):
        return problem(f"the card names {named}, which is not a whole URL", PUBLISH)
    if url.host in EVERYWHERE:
        return problem(f"the card names {named}, which is where it listens and no place to call", PUBLISH)
    if url.host in PLACEHOLDERS and not is_loopback(given.host or ""):
        return problem(f"the card names {named}, so a client would call its own machine", PUBLISH)
    if given.scheme == "https" and url.scheme == "http":
        return problem(f"the card came over TLS and names {named}, as happens behind a proxy that ends TLS", PUBLISH)
    if (prefix := given.path.rstrip("/")) and f"{url.path}/".startswith(f"{prefix}{prefix}/"):
        return problem(f"the card names {named}, which has its prefix twice", "build it from the public base alone")
    return None
