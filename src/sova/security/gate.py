"""Turns a request on any protocol into a Caller, or refuses it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from sova.model.call import Caller, Standing, Voucher
from sova.model.errors import InvalidRequest, Unauthenticated
from sova.model.ids import MAX_ID_LENGTH
from sova.net.address import is_loopback
from sova.security.audit import Audit
from sova.security.grants import Grants
from sova.security.identity.identities import Identities
from sova.security.keys import Keyring

_ANONYMOUS = Caller("sova", "anonymous", Standing.ANONYMOUS)
_LOCAL = Caller("sova", "local", Standing.LOCAL)
_PROXY_HEADERS = (
    "forwarded",
    "via",
    "x-forwarded-",
    "x-real-ip",
    "x-envoy-",
    "x-original-",
    "cf-",
    "true-client-ip",
    "x-client-ip",
    "x-amzn-trace-id",
    "cdn-loop",
    "proxy-",
    "tailscale-",
)
_HOW = "send `Authorization: Bearer KEY`; an admin makes keys with `sova keys create NAME`"


class Gate:
    def __init__(
        self, keyring: Keyring, grants: Grants, identities: Identities, audit: Audit, private: Callable[[], bool]
    ) -> None:
        """`private` says whether the node is on loopback, unpublished, and holds no upstream credential."""
        self.keyring, self.grants, self.identities, self._audit = keyring, grants, identities, audit
        self.anonymous = False
        self._private = private

    @property
    def first_try(self) -> bool:
        return not self.keyring.ever_used and self._private()

    @property
    def needs_key(self) -> bool:
        return not (self.anonymous or self.first_try)

    def supposed(self, name: str, issuer: str, claims: Mapping[str, Any]) -> Caller:
        """The caller that would come of a credential with this name or subject, for explaining the policy."""
        known = (
            None
            if issuer
            else self.keyring.named(name)
            or {"anonymous": _ANONYMOUS, "local": _LOCAL, "admin": self.keyring.admin}.get(name)
        )
        return known or Caller(issuer or "unknown", name, Standing.STRANGER, claims=claims)

    def _as_now(self, who: Voucher) -> Caller | None:
        if who.issuer == _ANONYMOUS.issuer:
            return {"anonymous": self.anonymous and _ANONYMOUS, "local": self.first_try and _LOCAL}.get(
                who.subject, self.keyring.admin
            ) or None
        return self.keyring.named(who.name)

    def drop_placeholder(self, headers: dict[str, str]) -> None:
        """For clients that insist on a key. During a first try there is none to mistype, so a made-up one is none."""
        if self.first_try and self.keyring.caller(headers.get("authorization", "").partition(" ")[2]) is None:
            headers.pop("authorization", None)

    async def identify(self, headers: Mapping[str, str], *, client: str, port: int, old_http: bool = False) -> Caller:
        """`headers` has lower-case names; `client` is the peer's address and `port` the one it reached."""
        if credential := headers.get("authorization"):
            scheme, _, key = credential.partition(" ")
            caller = self.keyring.caller(key) if scheme.lower() == "bearer" else None
            if caller is None and scheme.lower() == "bearer" and key.count(".") == 2:
                return await self.grants.caller(key.strip(), self._as_now)
            if caller is None:
                raise Unauthenticated(f"that key is unknown or revoked; {_HOW}")
            user = headers.get("sova-on-behalf-of")
            if user and len(user) > MAX_ID_LENGTH:
                raise InvalidRequest(f"Sova-On-Behalf-Of is longer than {MAX_ID_LENGTH} characters")
            return replace(caller, on_behalf_of=user) if user else caller
        if self.anonymous:
            return _ANONYMOUS
        if not self.first_try:
            raise Unauthenticated(f"this request needs a key; {_HOW}")
        # nginx adds no header by default, but gives itself away by speaking HTTP/1.0.
        if old_http or not _direct(headers, client, port):
            raise Unauthenticated(f"only direct clients on this machine may call without a key; {_HOW}")
        return _LOCAL


def _direct(headers: Mapping[str, str], client: str, port: int) -> bool:
    """False for a proxy, a web page from elsewhere, and a foreign name that was pointed at loopback."""
    if not is_loopback(client) or any(name.startswith(_PROXY_HEADERS) for name in headers):
        return False
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return False
    host, origin = headers.get("host"), headers.get("origin")  # gRPC shows neither.
    return (host is None or _is_here(f"//{host}", port)) and (origin is None or _is_here(origin, port))


def _is_here(url: str, port: int) -> bool:
    try:
        parts = urlsplit(url)
        return is_loopback(parts.hostname or "") and (parts.port == port or (not parts.port and port in (80, 443)))
    except ValueError:
        return False
