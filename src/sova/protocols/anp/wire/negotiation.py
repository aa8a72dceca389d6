"""The meta-protocol, ANP-06: a caller says what it wants and can do, and is told which interface and method to use."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct, field

from sova.formats.reader import clipped
from sova.model.description import Skill
from sova.model.ids import new_id
from sova.model.json import MAX_REQUEST_BYTES, Object
from sova.protocols.anp.wire import rpc
from sova.protocols.anp.wire.rpc import Refusal
from sova.protocols.fitting import fitting
from sova.protocols.talk import OWN_TALK, TALK

VALID_FOR = 600
"""Seconds."""
MAX_ALTERNATIVES = 20
_SELECTING = "structured_selection"


class Way(NamedTuple):
    """An interface of the description."""

    id: str
    type: str
    protocol: str
    profile: str
    security: str
    content_types: tuple[str, ...]
    mode: str


CALLS = Way(
    "interface.calls", "StructuredInterface", "openrpc", rpc.RPC, rpc.PROTECTED, (rpc.JSON,), "direct_structured_call"
)
MESSAGES = Way(
    "interface.messages",
    "NaturalLanguageInterface",
    "ANP",
    rpc.E2EE,
    rpc.ENCRYPTED,
    (rpc.TEXT, rpc.JSON),
    "direct_message",
)


class _Intent(Struct, rename="camel"):
    name: str = ""
    description: str = ""
    intent_tags: list[str] = []


class _Able(Struct, rename="camel"):
    supported_profiles: list[str] | None = None
    supported_security_profiles: list[str] | None = None
    supported_content_types: list[str] | None = None
    supported_execution_modes: list[str] | None = None


class _Constraints(Struct, rename="camel"):
    preferred_interface_types: list[str] = []
    preferred_content_types: list[str] = []
    allow_natural_language_fallback: bool = True
    required_security_profile: str = ""


class Asked(Struct, rename="camel"):
    intent: _Intent
    negotiation_id: str = field(default="", name="negotiation_id")
    mode: str = _SELECTING
    required_capabilities: list[str] = []
    caller_capabilities: _Able = field(default_factory=_Able)
    constraints: _Constraints = field(default_factory=_Constraints)
    candidate_interface_refs: list[str] | None = None


def capabilities(ways: Sequence[Way], did: str) -> Object:
    return ({"service_did": did} if did else {}) | {
        "supported_profiles": [rpc.CORE, rpc.NEGOTIATION, *(it.profile for it in ways)],
        "supported_security_profiles": [it.security for it in ways],
        "supported_content_types": sorted({kind for it in ways for kind in it.content_types}),
        "limits": {"max_request_bytes": str(MAX_REQUEST_BYTES)},
    }


def negotiated(asked: Asked, ways: Sequence[Way], skills: Sequence[Skill], url: str, *, now: float) -> Object:
    """A capability is a skill, by the name of its method. Raises Refusal."""
    if asked.mode != _SELECTING:
        raise Refusal("meta.unsupported_negotiation_mode", f"Sova drafts no protocols; the `mode` is {_SELECTING}")
    way, able = _way(asked, ways), asked.caller_capabilities.supported_content_types
    head = {"negotiationId": asked.negotiation_id or new_id()}
    found = _skills(asked, skills)
    if len(found) > 1:
        return head | {
            "status": "needs_more_information",
            "reason": "Several capabilities fit; name one in `requiredCapabilities`.",
            "alternatives": [{"capability": it.id, "interface": way.id} for it in found[:MAX_ALTERNATIVES]],
        }
    kinds = (it for it in (*asked.constraints.preferred_content_types, *way.content_types) if it in way.content_types)
    selected = {
        "capability": found[0].id if found else _talk(skills),
        "interface": way.id,
        "protocol": way.protocol,
        "profile": way.profile,
        "securityProfile": way.security,
        "contentType": next(it for it in kinds if able is None or it in able),
        "url": url,
    }
    until = f"{datetime.fromtimestamp(now + VALID_FOR, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return head | {"status": "accepted", "selected": selected, "execution": {"mode": way.mode}, "validUntil": until}


def _way(asked: Asked, ways: Sequence[Way]) -> Way:
    """Security comes first, so that a caller who requires encryption is never offered less."""
    able, wanted = asked.caller_capabilities, asked.constraints
    required = [wanted.required_security_profile] if wanted.required_security_profile else None
    demands: Sequence[tuple[str, list[str] | None, Callable[[Way], Sequence[str]]]] = (
        ("meta.unsupported_security_profile", required, lambda it: [it.security]),
        ("meta.unsupported_security_profile", able.supported_security_profiles, lambda it: [it.security]),
        ("meta.unsupported_candidate_profile", able.supported_profiles, lambda it: [it.profile]),
        ("meta.unsupported_content_type", able.supported_content_types, lambda it: it.content_types),
        ("meta.no_matching_interface", able.supported_execution_modes, lambda it: [it.mode]),
        ("meta.no_matching_interface", asked.candidate_interface_refs, lambda it: [it.id]),
    )
    for name, accepted, offered in demands:
        left = [it for it in ways if accepted is None or set(offered(it)) & set(accepted)]
        if not left:
            choices = ", ".join(sorted({each for it in ways for each in offered(it)}))
            raise Refusal(name, f"no interface suits the caller, which would have to accept one of {choices}")
        ways = left
    return next((it for kind in wanted.preferred_interface_types for it in ways if it.type == kind), ways[0])


def _skills(asked: Asked, skills: Sequence[Skill]) -> list[Skill]:
    """Those that fit equally well. With none, the caller may talk."""
    by_id, intent, talk = {it.id: it for it in skills}, asked.intent, _talk(skills)
    if lacking := [it for it in asked.required_capabilities if it not in by_id and it != talk]:
        raise Refusal("meta.no_matching_interface", f"the agent has no capability {clipped(lacking[0])!r}")
    if asked.required_capabilities[:1] == [talk]:
        return []
    if named := next((it for it in (*asked.required_capabilities, intent.name) if it in by_id), None):
        return [by_id[named]]
    found = fitting(" ".join((intent.name, *intent.intent_tags, intent.description)), skills)
    if not (found or asked.constraints.allow_natural_language_fallback):
        raise Refusal("meta.no_matching_interface", "none of the agent's capabilities fits the intent")
    return found


def _talk(skills: Sequence[Skill]) -> str:
    return OWN_TALK if any(it.id == TALK for it in skills) else TALK
