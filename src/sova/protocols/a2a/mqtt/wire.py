"""The profile's topics, properties and errors. No I/O."""

import re
from typing import Any, NamedTuple, Self

from yarl import URL

from sova.model import errors
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.mqtt import ID, BrokerUrl
from sova.net.mqtt.settings import PORTS
from sova.protocols.a2a.wire import V10
from sova.protocols.a2a.wire.errors import codes_of, error_info, read_jsonrpc, write_jsonrpc

BINDING = "MQTTv5+JSONRPCv2"
STATUS, STATUS_SOURCE = "a2a-status", "a2a-status-source"
RESPONDER, CONTEXT, SEQUENCE = "a2a-responder-agent-id", "a2a-context-id", "a2a-chunk-seqno"
SECURITY_PROFILE = "a2a-security-profile"
GATEWAY, GATEWAY_RUN = "a2a-sova-gateway", "a2a-sova-run"
"""On a card that Sova publishes: its client id, and what tells this very process from any other."""
UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


class Expired(errors.Unavailable, reason="REQUEST_EXPIRED"):
    """Over MQTT, the request expired before Sova could take it."""


class BadTransport(errors.InvalidRequest, reason="TRANSPORT_PROTOCOL_ERROR"):
    """Over MQTT, the request lacks what the binding requires, or has a reply topic that it may not use."""


# These codes mean other things in core A2A, so it is the name that counts.
_OWN_ERRORS: dict[type[SovaError], tuple[int, str]] = {
    Expired: (-32003, "request_expired"),
    errors.Unavailable: (-32004, "responder_unavailable"),
    BadTransport: (-32005, "transport_protocol_error"),
}


class Spot(NamedTuple):
    """An agent or a pool at a broker."""

    org: str
    unit: str
    name: str
    pooled: bool = False

    @classmethod
    def parse(cls, url: str) -> tuple[BrokerUrl, Self]:
        parsed = URL(url)
        levels = parsed.path.strip("/").split("/")
        if pooled := len(levels) == 4 and levels[2] == "pool":
            del levels[2]
        if parsed.scheme not in PORTS or parsed.query or len(levels) != 3 or not all(map(ID.fullmatch, levels)):
            raise ValueError("expected mqtt://BROKER/ORG/UNIT/AGENT, or mqtt://BROKER/ORG/UNIT/pool/POOL")
        org, unit, name = levels
        return BrokerUrl.of(parsed), cls(org, unit, name, pooled)

    @property
    def path(self) -> str:
        return f"{self.org}/{self.unit}/{'pool/' * self.pooled}{self.name}"

    @property
    def discovery(self) -> str:
        return f"$a2a/v1/discovery/{self.path}"

    @property
    def requests(self) -> str:
        return f"$a2a/v1/request/{self.path}"

    @property
    def shared(self) -> str:
        """The subscription of a pool's members."""
        group = re.sub(r"[^A-Za-z0-9._]", "_", f"a2a.{self.org}.{self.unit}.{self.name}")
        return f"$share/{group}/{self.requests}"

    def replies(self, requester: str, suffix: str) -> str:
        return f"$a2a/v1/reply/{self.org}/{self.unit}/{requester}/{suffix}"


def write_error(error: SovaError) -> Object:
    for kind, (code, name) in _OWN_ERRORS.items():
        if isinstance(error, kind):
            return {"code": code, "message": str(error), "data": {"a2a_error": name, **error_info(error)}}
    return write_jsonrpc(error, V10)[1]


def read_error(error: Any) -> SovaError:
    core = read_jsonrpc(error)
    given = error if type(error) is dict else {}
    name = given["data"].get("a2a_error") if type(given.get("data")) is dict else None
    if name == "request_expired":
        return errors.Unreachable("the request expired before the agent took it")
    if name == "responder_unavailable":
        return errors.Overloaded(f"the agent is unavailable: {core}")
    if name == "transport_protocol_error":
        return errors.InvalidRequest(str(core))
    if given.get("code") in (codes_of(errors.Unauthenticated("")).jsonrpc, codes_of(errors.Forbidden("")).jsonrpc):
        return errors.Unreachable("it refuses Sova; check its `auth` setting")
    return core


def renamed(result: Any, ours: str, theirs: str) -> Any:
    """A result with its task under the id that the requester chose. What an agent or a caller wrote is left alone."""
    if type(result) is list:
        return [renamed(it, ours, theirs) for it in result]
    if type(result) is not dict:
        return result
    changed = {key: theirs for key in ("id", "taskId") if result.get(key) == ours}
    holders = ("task", "message", "statusUpdate", "artifactUpdate", "status", "history", "configs")
    return result | changed | {key: renamed(result[key], ours, theirs) for key in holders if key in result}
