"""Where this node serves an agent as a Thing, and how a caller is known at each place."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from sova.model.description import Authentication, Description
from sova.model.json import Object
from sova.net.mqtt import MqttSettings
from sova.protocols.mqtt import AUTHORIZATION
from sova.protocols.site import Site
from sova.protocols.wot import NAME
from sova.protocols.wot.wire.description import Place, Places, describe

_OSCORE = {"scheme": "sova:oscore", "description": "RFC 8613, with the secret of the caller's entry."}
_IN_A_PROPERTY = {
    "scheme": "sova:user-property",
    "name": AUTHORIZATION,
    "description": "`Bearer` and the caller's key, in this MQTT 5 user property.",
}


def is_thing(description: Description, source: str) -> bool:
    """A peer's Thing is reached by tasks alone, so its properties are actions here."""
    return description.format == NAME and source != "peer"


def mqtt_root(settings: MqttSettings) -> str:
    """Beneath `$`, which a subscription to `#` does not reach."""
    return f"$wot/v1/{settings.org}/{settings.unit}"


def thing_description(
    site: Site, name: str, about: Description, source: str, headers: Mapping[str, str], *, synchronous: bool = True
) -> Object:
    """`about` is as callers see it, and `source` is its entry's."""
    url, gate = site.agent_url(name, headers), site.gate
    places = Places(url, [Authentication("bearer"), *gate.identities.hints()] if gate.needs_key else ())
    if site.coap:
        at = f"{site.coap.url(urlsplit(url).hostname or '')}/agents/{name}/{NAME}"
        places = places._replace(coap=Place(at, None if site.coap.settings.unprotected else _OSCORE))
    if site.mqtt:
        settings = site.mqtt.settings
        at, is_open = f"{settings.url}/{mqtt_root(settings)}/{name}", settings.caller or gate.anonymous
        places = places._replace(mqtt=Place(at, None if is_open else _IN_A_PROPERTY))
    return describe(name, about, places, is_thing=is_thing(about, source), synchronous=synchronous)
