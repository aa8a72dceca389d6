"""What a caller who is no admin may register. No I/O."""

from sova.directory.settings import AgentSettings
from sova.model.errors import Forbidden, InvalidParams
from sova.model.json import Object
from sova.security.trust.settings import MAX_BADGE_BYTES
from sova.store.records import AgentRecord

SETTINGS = ("url", "urls", "description", "origin", "protocol", "badges", "facts", "ttl", "visibility", "concurrency")
MAX_DESCRIPTION_BYTES = 1024 * 1024
"""As for a card that is fetched."""


def limited(given: Object) -> Object:
    """Before they are read as settings, since reading some of the others would open a file."""
    given = {key: it for key, it in given.items() if it is not None}
    if other := next((key for key in given if key not in SETTINGS), None):
        raise Forbidden(f"{other[:40]}: only an admin may set that; you may set {', '.join(SETTINGS)}")
    if len(given.get("description", b"")) > MAX_DESCRIPTION_BYTES:
        raise InvalidParams(f"description: it may take {MAX_DESCRIPTION_BYTES >> 20} MiB")
    return given


def check(settings: AgentSettings) -> None:
    if len(settings.replicas) > 1 or settings.has_credential or settings.protocol == "python":
        raise Forbidden("only an admin may give several URLs, a URL with a query, or the protocol python")
    if sum(it.is_url for it in settings.badges) > 1:  # Each is fetched at every check, and may keep that waiting.
        raise Forbidden("badges: give one URL at most; it may serve several badges")
    if sum(map(len, settings.badges)) > MAX_BADGE_BYTES:
        raise InvalidParams(f"badges: together they may take {MAX_BADGE_BYTES >> 20} MiB")


def require_free(name: str, owner: str, record: AgentRecord | None) -> None:
    """A name that has lapsed, or that the config once had, is still taken."""
    if record is not None and record.owner != owner:
        raise Forbidden(f"the name {name!r} is taken; choose another")
