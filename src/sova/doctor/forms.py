"""How each kind of value is written, in JSON Schema. A form may let through more than `parse` does, and never less."""

from typing import Any

from sova.config import GrpcListen
from sova.directory.settings import Command, DeclaredFacts, Document, Folder, ModelSource, Source
from sova.discovery.target import Target
from sova.infrastructure.compute.settings import ReplicaUrl
from sova.infrastructure.service import Price
from sova.infrastructure.settings import Bandwidth, Rate, Share
from sova.model.json import Object
from sova.model.settings import DURATION, SIZE, Duration, Size
from sova.net.address import Address, AgentUrl, HttpUrl, claimed_schemes
from sova.net.egress import Block
from sova.net.mqtt.settings import PORTS, BrokerUrl
from sova.net.tls import PemFile
from sova.security.filters import TopicFilter
from sova.security.rights import Right
from sova.systems.manifest import Circle, Count, Priority, Reliability, Resources
from sova.telemetry.settings import Chance

REFERENCE = r"\$\{[A-Za-z_][A-Za-z0-9_]*\}"
"""Any value may be given by `${NAME}`, in whole or in part."""
_NUMBER = r"\d+(\.\d+)?"


def written(pattern: str, expected: str, *others: str, **bounds: int) -> Object:
    """`others` are the JSON types that it takes besides text. Editors show `patternErrorMessage` for the pattern."""
    return {
        "type": ["string", *others],
        "pattern": rf"^\s*(?:{pattern})\s*$|{REFERENCE}",
        "patternErrorMessage": f"Expected {expected}.",
        **bounds,
    }


def choice(*choices: Any) -> Object:
    return {"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": REFERENCE}]}


def _url(*schemes: str) -> Object:
    any_case = ("".join(f"[{it}{it.upper()}]" for it in scheme) for scheme in schemes)
    return written(rf"(?:{'|'.join(any_case)})://\S+", f"a URL that starts with {', '.join(schemes)}")


def _text(about: str, *others: str) -> Object:
    return {"type": ["string", *others], "description": about}


_ADDRESS = r"(?:\S*:)?\d{1,5}"
_AGENT_URL = _url("http", "https", *sorted(claimed_schemes()))
FORMS: dict[type, Object] = {
    str: {"type": ["string"]},
    bool: written(
        "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[01]", "true or false", "boolean", "integer", minimum=0, maximum=1
    ),
    int: written(r"-?\d+", "a whole number", "integer"),
    Duration: written(
        DURATION.pattern, "a length of time, like 500ms, 30s, 5m, 12h or 30d", "number", exclusiveMinimum=0
    ),
    Size: written(SIZE.pattern, "a size, like 512MiB or 2GiB"),
    Address: written(_ADDRESS, "a host and a port, like 127.0.0.1:8700", "integer", minimum=0, maximum=65535),
    GrpcListen: written(f"{_ADDRESS}|[Ff]alse|FALSE", "a host and a port, or false", "integer", "boolean"),
    HttpUrl: _url("http", "https"),
    AgentUrl: _AGENT_URL,
    ReplicaUrl: _AGENT_URL,
    BrokerUrl: _url(*PORTS),
    Block: written(r"[0-9A-Fa-f:.]+(%\w+)?(/[0-9.]+)?", "an IP address or a range, like 10.2.0.0/16"),
    Share: written(f"{_NUMBER} ?%", "a percentage, like 25%"),
    Rate: written(r"\d+ ?/ ?(s|sec|second|m|min|minute|h|hour|d|day)", "a rate, like 50/s, 600/m or 1000/h"),
    Bandwidth: written(f"{_NUMBER} ?[kKmMgG]([bB]it(/s)?|b/s|bps)", "bits a second, like 5Mbit/s"),
    Chance: written(r"[\d.eE+-]+ ?%?", "a share, like 1% or 0.25", "number", minimum=0, maximum=1),
    Reliability: written(f"{_NUMBER} ?%?", "a share, like 99.9%", "number", exclusiveMinimum=0, maximum=1),
    Priority: written("[1-9]|low|normal|high", "low, normal, high, or 1 to 9", "integer", minimum=1, maximum=9),
    Count: written(r"\d+|all", "a number, or all", "integer", minimum=1),
    Source: written(r".+\.py(:\w+)?", "FILE.py or FILE.py:FUNCTION"),
    PemFile: _text("The path of a PEM file."),
    Folder: _text("The path of a folder."),
    Right: _text("AGENT or AGENT/SKILL, either of which may end in *."),
    TopicFilter: _text("A topic, in which + stands for one level and a last # for any number."),
    Target: _text("A domain, a URL, an image, a file, a runtime such as `docker:`, or `local`."),
    ModelSource: _text("A name on the model hub, a folder, or `none`.", "boolean"),
    Document: _text("A description in any format: the name of its file, or written out.", "object", "array"),
    Command: _text("A program and its arguments, as a list or as one line.", "array"),
    **{kind: {"type": ["object"]} for kind in (DeclaredFacts, Price, Circle, Resources)},
}
