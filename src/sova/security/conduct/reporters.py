"""Whose word counts about an agent, and whose doing a call is. No I/O."""

from sova.model.call import Caller, Voucher, principal_of

CROWD = "*"
"""The one reporter for all whose number the operator does not control."""
SHARED = ("sova/anonymous", "sova/local")
"""Principals that unrelated people use."""


def reporter_of(who: Voucher, agent: str) -> str | None:
    """None for the agent itself. The principals that one entry of `callers` admits are one reporter."""
    chain = who.grant.chain if who.grant else ()
    if who.name == agent or agent in chain:
        return None
    if chain:  # One agent acts for many callers, and one caller through many agents.
        return CROWD
    return who.name or (f"sova/{who.subject}" if who.issuer == "sova" and who.subject != "anonymous" else CROWD)


def subject_of(caller: Caller) -> str:
    """What is done with a caller's grant is counted apart, so that its holder cannot get the caller shut out."""
    principal = principal_of(caller.owner)
    if (grant := caller.grant) is None:
        return principal
    return f"{principal}/via/{grant.chain[-1]}" if grant.chain else f"{principal}/grants"
