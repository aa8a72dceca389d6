"""The filter of `subscriptions/listen`."""

from collections.abc import Iterable

from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.protocols.mcp.wire.rpc import object_in

RESOURCES = "resourceSubscriptions"
MAX_RESOURCES, MAX_URI_LENGTH = 1_000, 8_000

_LISTS = {f"{kind}ListChanged": kind for kind in ("tools", "prompts", "resources")}
_FLAGS = {f"notifications/{kind}/list_changed": flag for flag, kind in _LISTS.items()}


def everything(uris: Iterable[str]) -> Object:
    return {**dict.fromkeys(_LISTS, True), RESOURCES: list(uris)}


def check_resources(uris: object) -> None:
    if type(uris) is not list or not all(type(it) is str and len(it) <= MAX_URI_LENGTH for it in uris):
        raise InvalidParams(f"a resource to subscribe to is a URI of at most {MAX_URI_LENGTH:,} characters")
    if len(uris) > MAX_RESOURCES:
        raise InvalidParams(f"a caller may subscribe to at most {MAX_RESOURCES:,} resources")


def offered(wanted: Object, capabilities: Object) -> Object:
    """As much of a filter as a server can honour."""
    changing = (flag for flag, kind in _LISTS.items() if object_in(capabilities, kind).get("listChanged"))
    agreed: Object = {flag: True for flag in changing if wanted.get(flag)}
    if wanted.get(RESOURCES) and object_in(capabilities, "resources").get("subscribe"):
        agreed[RESOURCES] = list(dict.fromkeys(wanted[RESOURCES]))
    return agreed


def covers(agreed: Object, notification: Object) -> bool:
    """An update may be of a resource beneath the one that was subscribed to."""
    if notification["method"] != "notifications/resources/updated":
        return _FLAGS.get(notification["method"]) in agreed
    uri = str(object_in(notification, "params").get("uri"))
    return any(uri == it or uri.startswith(it.rstrip("/") + "/") for it in agreed.get(RESOURCES, ()))
