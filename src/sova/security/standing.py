"""What a caller may do with Sova itself, which follows from its standing alone."""

from collections.abc import Sequence

from sova.model.call import Caller, Standing, principal_of
from sova.model.errors import Forbidden, Unauthenticated
from sova.security.rights import Right, covering

_KEYLESS = (Standing.ANONYMOUS, Standing.LOCAL)


def require_own_entry(caller: Caller, name: str, owner: str = "") -> None:
    """An agent keeps its own entry up to date with a key in its name, unless some caller has registered that name."""
    is_own = _owns(caller, owner) if owner else _is_member(caller) and caller.name == name
    _require(
        caller,
        caller.standing is Standing.ADMIN or is_own,
        "this needs an admin key, a key in the agent's own name, or the key that registered it; see `sova keys create`",
    )


def require_owner(caller: Caller, owner: str) -> None:
    allowed = caller.standing is Standing.ADMIN or _owns(caller, owner)
    _require(caller, allowed, "this needs an admin key, or the key that registered the agent")


def require_registrant(caller: Caller, registrants: Sequence[Right]) -> None:
    allowed = _is_keyholder(caller) and covering(registrants, caller.name, None) is not None
    _require(caller, allowed, "this needs an admin key, or that of a caller whom `trust.registration` names")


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


def require_own_files(caller: Caller) -> None:
    """Callers with no key share an owner, so only a file's link sets theirs apart."""
    _require(caller, caller.standing not in _KEYLESS, "listing files needs a key; see `sova keys create`")


def delegated(standing: Standing) -> Standing:
    """Whoever acts for an admin may call for them, but not manage."""
    return Standing.MEMBER if standing is Standing.ADMIN else standing


def listed_owner(caller: Caller) -> str | None:
    """Whose tasks management shows to this caller; None for everyone's."""
    return None if caller.standing is Standing.ADMIN else caller.owner


def _owns(caller: Caller, owner: str) -> bool:
    return _is_keyholder(caller) and principal_of(caller.owner) == owner


def _is_keyholder(caller: Caller) -> bool:
    return caller.standing in (Standing.MEMBER, Standing.PEER) and caller.grant is None and bool(caller.name)


def _is_member(caller: Caller) -> bool:
    """In its own right: a grant is for calls only."""
    return caller.standing is Standing.MEMBER and caller.grant is None


def _require(caller: Caller, allowed: bool, message: str) -> None:
    if not allowed:
        raise Unauthenticated(message) if caller.standing in _KEYLESS else Forbidden(message)
