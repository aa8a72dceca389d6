"""What a caller may do. Proving an identity grants nothing by itself."""

from collections.abc import Collection
from typing import Literal, TypeAlias

from sova.model.call import Caller, Standing
from sova.model.errors import Forbidden, Unauthenticated

Visibility: TypeAlias = Literal["private", "federated", "public"]
VISIBILITIES: tuple[Visibility, ...] = ("private", "federated", "public")

_KEYLESS = (Standing.ANONYMOUS, Standing.LOCAL)


def visible_to(caller: Caller) -> Collection[Visibility]:
    """The agents that this caller may see and call."""
    return ("federated", "public") if caller.standing is Standing.PEER else VISIBILITIES


def require_own_entry(caller: Caller, name: str) -> None:
    """An agent keeps its own entry up to date with a key that was issued in its name."""
    _require(
        caller,
        caller.standing is Standing.ADMIN or (caller.standing is Standing.MEMBER and caller.subject == name),
        "this needs an admin key, or a key in the agent's own name; see `sova keys create`",
    )


def require_admin(caller: Caller) -> None:
    _require(
        caller,
        caller.standing is Standing.ADMIN,
        "this needs an admin key; one is in the data folder's admin.key",
    )


def require_metrics(caller: Caller) -> None:
    _require(caller, caller.standing in (Standing.ADMIN, Standing.MEMBER), "metrics need a caller's key")


def require_listing(caller: Caller) -> None:
    """Every program on the machine shares the owner of a first try, and nobody has chosen that."""
    _require(caller, caller.standing is not Standing.LOCAL, "listing tasks needs a key; see `sova keys create`")


def listed_owner(caller: Caller) -> str | None:
    """Whose tasks management shows to this caller; None for everyone's."""
    return None if caller.standing is Standing.ADMIN else caller.owner


def _require(caller: Caller, allowed: bool, message: str) -> None:
    if not allowed:
        raise Unauthenticated(message) if caller.standing in _KEYLESS else Forbidden(message)
