"""The agent description that Sova gives an agent. Every interface in it leads to Sova."""

from collections.abc import Sequence

from msgspec.structs import replace

from sova.directory.definition import callable_interfaces
from sova.formats import anp
from sova.formats.writing import summary
from sova.model.description import Description, Interface, Link, Skill
from sova.model.json import Object
from sova.protocols.anp import NAME
from sova.protocols.anp.wire import rpc
from sova.protocols.anp.wire.negotiation import CALLS, MESSAGES, Way
from sova.protocols.talk import ANSWER, Function, functions

AD = "/ad.json"
RESERVED = (rpc.CAPABILITIES, rpc.NEGOTIATE, rpc.GET_BUNDLE, rpc.SEND, rpc.START, rpc.GET, rpc.CANCEL)

_BY_ID: Object = {"type": "object", "properties": {"taskId": {"type": "string"}}, "required": ["taskId"]}
_TASK: Object = ANSWER | {"properties": ANSWER["properties"] | {"state": {"type": "string"}}}
_CALL: Object = {
    "type": "object",
    "properties": {"method": {"type": "string"}, "params": {"type": "object"}},
    "required": ["method"],
}
_OF_TASKS = [
    Skill(name, description=text, input_schema=takes, output_schema=_TASK)
    for name, text, takes in (
        (rpc.START, "Calls another method, and gives its task at once.", _CALL),
        (rpc.GET, "Gives a task as it stands. One that has failed is an error.", _BY_ID),
        (rpc.CANCEL, "Cancels a task.", _BY_ID),
    )
]


def methods_of(about: Description) -> dict[str, Function]:
    return {name: it for name, it in functions(about, bare=_is_bare(about)).items() if name not in RESERVED}


def method_named(about: Description, name: str) -> Function | None:
    """For a call, which should not pay for all the other skills."""
    skill = next((it for it in about.skills if it.id == name), None)
    return Function.of(skill, bare=_is_bare(about)) if skill and name not in RESERVED else None


def _is_bare(about: Description) -> bool:
    """An ANP agent's own methods take and give just what they do at the agent."""
    return about.format == NAME and [it.protocol for it in callable_interfaces(about)[:1]] == [NAME]


def describe(about: Description, methods: dict[str, Function], url: str, did: str, ways: Sequence[Way]) -> Object:
    """`about` is the agent as it is reached through Sova, and `url` its address in this protocol."""
    whole = replace(
        about,
        description=summary(about),
        identifier=did,
        skills=[*(it.described(name) for name, it in methods.items()), *_OF_TASKS],
        interfaces=[Interface(url, NAME), *about.interfaces],
        links=[Link(url + AD, rpc.JSON)],
    )
    document = anp.FORMAT.write(whole)
    document["interfaces"][0] |= {"id": CALLS.id, "profile": CALLS.profile}
    if MESSAGES in ways:
        way = {"id": MESSAGES.id, "type": MESSAGES.type, "protocol": MESSAGES.protocol, "profile": MESSAGES.profile}
        document["interfaces"].append(way | {"url": url})
    document["interfaces"].append(
        {
            "id": "interface.negotiation",
            "type": anp.NEGOTIATING,
            "protocol": "ANP",
            "profile": rpc.NEGOTIATION,
            "binding": "jsonrpc-2.0",
            "url": url,
            "methods": [rpc.CAPABILITIES, rpc.NEGOTIATE],
            "securityProfiles": [it.security for it in ways],
            "negotiates": ["profiles", "interfaces", "security_profiles", "content_types", "execution_modes"],
        }
    )
    return document
