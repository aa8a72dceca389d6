"""What a caller may do with Sova itself, which follows from its standing alone."""

from sova.model.call import Caller, Standing
from sova.model.errors import Forbidden, Unauthenticated

_KEYLESS = (Standing.ANONYMOUS, Standing.LOCAL)


def require_own_entry(caller: Caller, name: str) -> None:
    """An agent keeps its own entry up to date with a key that was issued in its name."""
    _require(
        caller,
        caller.standing is Standing.ADMIN or (_is_member(caller) and caller.name == name),
        "this needs an admin key, or a key in the agent's own name; see `sova keys create`",
    )


def require_admin(caller: Caller) -> None:
    _require(
        caller,
        caller.standing is Standing.ADMIN,
        "this needs an admin key; one is in the data folder's admin.key",
    )


def require_credential(caller: Caller) -> None:
    _require(caller, caller.standing not in _KEYLESS, "only a caller that has proved who it is can issue a grant")


def require_metrics(caller: Caller) -> None:
    _require(caller, caller.standing is Standing.ADMIN or _is_member(caller), "metrics need a caller's key")


def require_listing(caller: Caller) -> None:
    """Every program on the machine shares the owner of a first try, and nobody has chosen that."""
    _require(caller, caller.standing is not Standing.LOCAL, "listing tasks needs a key; see `sova keys create`")


def listed_owner(caller: Caller) -> str | None:
    """Whose tasks management shows to this caller; None for everyone's."""
    return None if caller.standing is Standing.ADMIN else caller.owner


def _is_member(caller: Caller) -> bool:
    """In its own right: a grant is for calls only."""
    return caller.standing is Standing.MEMBER and caller.grant is None


def _require(caller: Caller, allowed: bool, message: str) -> None:
    if not allowed:
        raise Unauthenticated(message) if caller.standing in _KEYLESS else Forbidden(message)
