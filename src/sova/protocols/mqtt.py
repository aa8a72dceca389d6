"""What all that serve callers through `site.mqtt` do alike: tell who sent a message, and where its answer may go.

A broker does not say who published a message, and the Response Topic is its sender's choice. So each caller has one
place for its replies, which the broker's ACL lets nobody else read, and Sova answers nowhere else.
"""

import hashlib
from collections.abc import Sequence
from urllib.parse import quote

from sova.model.call import Caller
from sova.model.errors import Unauthenticated
from sova.net.mqtt import Message, MqttSettings, is_topic
from sova.protocols.site import Site
from sova.security.identity.shown import Shown, remember
from sova.telemetry import Access

DUTY = "mqtt"
"""Its holder has Sova's session at the broker."""
AUTHORIZATION = "a2a-authorization"
ANONYMOUS = "anonymous"
_CLIENT = "broker"

_last_seen: dict[bytes, str] = {}
"""The requester that each credential stood for, so that it can still be told when the credential has lapsed."""


class MessageShown(Shown):
    client, port = _CLIENT, 0

    def __init__(self, message: Message) -> None:
        given, self._message = message.properties, message
        names = {AUTHORIZATION: "authorization", "sova-on-behalf-of": "sova-on-behalf-of"}
        self.headers = {header: given[name] for name, header in names.items() if name in given}

    def url(self) -> str:
        return f"mqtt:{self._message.topic}"

    async def body(self) -> bytes:
        return self._message.payload

    def certificate(self) -> None:
        return None

    def chain(self) -> Sequence[bytes]:
        return ()


def settings_of(site: Site) -> MqttSettings:
    assert site.mqtt is not None
    return site.mqtt.settings


def start_access(protocol: str) -> Access:
    return Access.start(protocol, _CLIENT)


async def identify(site: Site, message: Message, access: Access, shown: Shown | None = None) -> Caller:
    """From `a2a-authorization` or, if there is none, `mqtt.caller`. It raises, and waits, as `Site.identify` does."""
    name, access.visit.carrier = settings_of(site).caller, message.properties
    if name and AUTHORIZATION not in message.properties:
        keyring = site.gate.keyring
        if (caller := keyring.named(name) or keyring.awaited(name)) is None:
            raise Unauthenticated("`mqtt.caller` names no entry in `callers`")
        await site.admit(caller, access)
        return caller
    caller, _ = await site.let_in(shown or MessageShown(message), access)
    if credential := message.properties.get(AUTHORIZATION):
        remember(_last_seen, hashlib.sha256(credential.encode()).digest(), requester_id(caller))
    return caller


def requester_id(caller: Caller) -> str:
    """A key's name. One entry may match many tokens, so those add their subject."""
    if caller.proof in ("key", ""):
        return quote(caller.subject, safe="@")
    return f"{quote(caller.name or caller.issuer, safe='@')}:{quote(caller.subject, safe='@')}"


def reply_prefix(settings: MqttSettings, requester: str) -> str:
    return f"$a2a/v1/reply/{settings.org}/{settings.unit}/{requester}/"


def reply_topic(site: Site, message: Message, caller: Caller | None) -> str:
    """The message's Response Topic if it is the caller's own, or else nothing. None is one who was not let in."""
    settings, topic = settings_of(site), message.response_topic
    if caller is not None:
        own = [requester_id(caller)]
    else:
        credential = hashlib.sha256(message.properties.get(AUTHORIZATION, "").encode()).digest()
        own = [it for it in (ANONYMOUS, quote(settings.caller, safe="@"), _last_seen.get(credential)) if it]
    return topic if topic.startswith(tuple(reply_prefix(settings, it) for it in own)) and is_topic(topic) else ""
