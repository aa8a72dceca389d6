"""Finds the entry in `callers` for an identity that has been proved. No I/O."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from sova.model.call import Caller, Standing
from sova.security.callers import CallerSettings
from sova.security.identity.settings import IssuerSettings
from sova.security.rights import matches
from sova.security.standing import delegated

DID = "did"
_WORD_LISTS = ("scope", "scp")


def of_token(issuer: str, claims: Mapping[str, Any], proof: str) -> Caller:
    """With an `act` claim (RFC 8693) the caller is the current actor, on behalf of the token's subject."""
    subject, actor = claims["sub"], claims.get("act")
    if not isinstance(actor, dict):
        return Caller(issuer, subject, Standing.STRANGER, kind=_kind(claims), proof=proof, claims=claims)
    name = str(actor.get("sub")) if actor.get("iss", issuer) == issuer else f"{actor['iss']}#{actor.get('sub')}"
    return Caller(issuer, name, Standing.STRANGER, subject, kind="agent", proof=proof, claims=claims)


def _kind(claims: Mapping[str, Any]) -> str:
    """A client's own token has it as the subject (RFC 9068). Entra ID and Auth0 have their own marks."""
    clients = claims.get("client_id"), claims.get("azp")
    if claims["sub"] in clients or claims.get("idtyp") == "app" or claims.get("gty") == "client-credentials":
        return "agent"
    return "human" if claims.keys() & {"auth_time", "amr", "sid"} else ""


def of_workload(workload: str) -> Caller:
    return Caller("/".join(workload.split("/")[:3]), workload, Standing.STRANGER, kind="agent", proof="mtls")


def of_did(did: str) -> Caller:
    return Caller(DID, did, Standing.STRANGER, kind="agent", proof="did")


class _Match(NamedTuple):
    name: str
    entry: CallerSettings
    like: Caller
    """Its subject is a pattern, and its claims are those that are needed."""

    def fits(self, it: Caller) -> bool:
        like = self.like
        has_claims = (_holds(it.claims, name, value) for name, value in like.claims.items())
        return like.issuer == it.issuer and matches(like.subject, it.subject) and all(has_claims)


class Names:
    """The most exact subject wins, then the entry that asks for the most claims, then the first."""

    def __init__(self, callers: Mapping[str, CallerSettings], issuers: Mapping[str, IssuerSettings]) -> None:
        found = []
        for name, it in callers.items():
            if it.issuer in issuers:
                who = issuers[it.issuer].url, it.subject or "*", Standing.STRANGER
                found.append(_Match(name, it, Caller(*who, proof="jwt", claims=it.claims)))
            if it.workload:
                found.append(_Match(name, it, of_workload(it.workload)))
            if it.did:
                found.append(_Match(name, it, of_did(it.did)))
        self._matches = sorted(found, key=lambda it: _vagueness(it.like))
        self._by_subject: dict[str | None, list[_Match]] = {None: []}
        """Patterns are under None."""
        for match in self._matches:
            subject = match.like.subject
            self._by_subject.setdefault(None if subject.endswith("*") else subject, []).append(match)

    def named(self, stranger: Caller) -> Caller:
        likely = chain(self._by_subject.get(stranger.subject, ()), self._by_subject[None])
        match = next((it for it in likely if it.fits(stranger)), None)
        return _as_entry(stranger, match) if match else stranger

    def example(self, name: str, claims: Mapping[str, Any]) -> Caller | None:
        """A caller that the entry matches."""
        match = next((it for it in self._matches if it.name == name), None)
        return _as_entry(replace(match.like, claims={**match.like.claims, **claims}), match) if match else None


def _vagueness(like: Caller) -> tuple[bool, int, int]:
    return like.subject.endswith("*"), -len(like.subject), -len(like.claims)


def _as_entry(it: Caller, match: _Match) -> Caller:
    entry, acts = match.entry, "act" in it.claims
    standing = delegated(entry.standing) if acts else entry.standing
    kind = it.kind if acts else entry.kind or it.kind
    return replace(it, standing=standing, slice=entry.slice, name=match.name, kind=kind)


def _holds(claims: Mapping[str, Any], name: str, wanted: object) -> bool:
    value: Any = claims
    for step in [name] if name in claims else name.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    if name in _WORD_LISTS and isinstance(value, str):
        value = value.split()
    return wanted in value if isinstance(value, list) else bool(wanted == value)
