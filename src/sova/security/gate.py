"""Turns a request on any protocol into a Caller, or refuses it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from sova.model.call import Caller, Standing, Voucher
from sova.model.errors import Forbidden, InvalidRequest, Unauthenticated, Unavailable
from sova.model.ids import MAX_ID_LENGTH
from sova.net.address import is_loopback
from sova.net.asgi import BadCredential
from sova.security import browser
from sova.security.audit import Audit
from sova.security.grants import Grants
from sova.security.identity.identities import Identities
from sova.security.identity.shown import Shown, remember
from sova.security.keys import ISSUER, Keyring
from sova.security.sessions import Sessions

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
        self.sessions = Sessions(keyring, identities)
        self.anonymous = False
        self._private, self._cluster = private, identities.plane.cluster
        self._acting: dict[tuple[int, str], tuple[Caller, Caller]] = {}

    @property
    def first_try(self) -> bool:
        return not (self.keyring.ever_used or self.identities.configured) and self._private()

    @property
    def needs_key(self) -> bool:
        return not (self.anonymous or self.first_try)

    def supposed(self, name: str, issuer: str, claims: Mapping[str, Any]) -> Caller:
        """The caller that would come of a credential with this name or subject, for explaining the policy."""
        own = {"anonymous": _ANONYMOUS, "local": _LOCAL, "admin": self.keyring.admin}
        known = None if issuer else self.keyring.named(name) or self.identities.devices.named(name)
        known = known or self.identities.supposed(name, issuer, claims) or self.keyring.awaited(name) or own.get(name)
        return known or Caller("unknown", name, Standing.STRANGER, claims=claims)

    def as_now(self, who: Voucher) -> Caller | None:
        """With its present standing and slice. None if it would no longer be let in."""
        if who.issuer == _ANONYMOUS.issuer:
            return {"anonymous": self.anonymous and _ANONYMOUS, "local": self.first_try and _LOCAL}.get(
                who.subject, self.keyring.admin
            ) or None
        if who.issuer == ISSUER:
            return self.keyring.named(who.name) or self.identities.devices.named(who.name)
        return self.identities.as_now(who)

    def lets_in(self, who: Voucher) -> bool:
        """Removing its entry is how a token's, workload's or DID's caller is revoked, though it stays a stranger."""
        if who.name and who.issuer not in (ISSUER, _ANONYMOUS.issuer):
            return self.identities.still_names(who)
        return self.as_now(who) is not None

    def drop_placeholder(self, headers: dict[str, str]) -> None:
        """For clients that insist on a key. During a first try there is none to mistype, so a made-up one is none."""
        if self.first_try and self.keyring.caller(headers.get("authorization", "").partition(" ")[2]) is None:
            headers.pop("authorization", None)

    async def identify(self, shown: Shown) -> Caller:
        try:
            caller = await self._proved(shown)
            self._require_in_touch(shown, caller)
            if caller is not None and (user := shown.headers.get("sova-on-behalf-of")):
                caller = self._acting_for(caller, user)
        except (Unauthenticated, Forbidden) as error:
            self._audit.refused(str(error), shown.client)
            raise
        caller = caller or self._keyless(shown)
        shown.caller = shown.caller or caller
        return caller

    async def confirm(self, shown: Shown) -> None:
        """For a request that was let in and still lasts. Raises if it would not be let in as the same caller now."""
        self._require_in_touch(shown, shown.caller)
        with suppress(Unavailable):  # The store is away, which says nothing of the credential.
            was, now = shown.caller, await self.identify(shown)
            if was is not now and not (was and (was.standing, was.name) == (now.standing, now.name)):
                self._audit.refused(problem := "the caller's entry in `callers` was removed or changed", shown.client)
                raise BadCredential(problem)
            shown.reauthorize(now)

    def _require_in_touch(self, shown: Shown, caller: Caller | None) -> None:
        """A node that is cut off would not hear of a revocation. Its metrics tell of that, so they stay open."""
        if self._cluster.ready or caller is None:
            return
        key = shown.headers.get("authorization", "").partition(" ")[2]
        revocable = caller.grant or browser.CSRF in shown.headers or self.keyring.is_issued(key)
        if revocable and (shown.place() or ("", ""))[1] != "/metrics":
            self._cluster.require()

    async def _proved(self, shown: Shown) -> Caller | None:
        """None if it shows no credential. The first that it shows decides, so a bad one is never passed over."""
        ways = self.identities
        if shown.over_coap:
            return ways.devices.caller(shown.oscore)
        if credential := shown.headers.get("authorization"):
            scheme, _, token = credential.partition(" ")
            bearer = scheme.lower() == "bearer"
            if bearer and (caller := self.keyring.caller(token)):
                return caller
            if token.count(".") == 2 and (bearer or scheme.lower() == "dpop"):
                token = token.strip()
                foreign = None if bearer and self.grants.knows(token) else ways.tokens
                if foreign and (caller := await foreign.caller(token, shown, dpop=not bearer)):
                    return caller
                if bearer:
                    return await self.grants.caller(token, self.as_now, again=shown.caller is not None)
            if bearer and (caller := await self.keyring.newcomer(token)):
                return caller
            raise BadCredential(f"that key is unknown or revoked; {_HOW}")
        if browser.CSRF in shown.headers:
            return await self._in_session(shown)
        if ways.signatures and "signature-input" in shown.headers:
            return await ways.signatures.caller(shown)
        return shown.vouched() or (ways.workloads.caller(shown) if ways.workloads else None)

    async def _in_session(self, shown: Shown) -> Caller:
        """A cookie alone shows nothing, since a browser adds it to whatever any page makes it ask for."""
        base_url, path = shown.place() or ("", "")
        if "upgrade" in shown.headers or not f"{path}/".startswith(browser.PATHS):
            raise BadCredential(f"a session is only for /api, /agents and /files, and for no WebSocket; {_HOW}")
        it = self.sessions.browser(base_url, shown.method, shown.headers)
        it.require_proof()
        return await self.sessions.caller(it.token, shown)

    def _acting_for(self, caller: Caller, user: str) -> Caller:
        if known := self._acting.get((id(caller), user)):
            return known[0]
        if caller.grant and caller.on_behalf_of == user:
            return caller
        if caller.standing is Standing.STRANGER or caller.on_behalf_of or caller.grant:
            raise Forbidden("Sova-On-Behalf-Of is for callers that the operator has named, acting in their own right")
        if len(user) > MAX_ID_LENGTH:
            raise InvalidRequest(f"Sova-On-Behalf-Of is longer than {MAX_ID_LENGTH} characters")
        return remember(self._acting, (id(caller), user), (replace(caller, on_behalf_of=user), caller))[0]

    def _keyless(self, shown: Shown) -> Caller:
        if self.anonymous:
            return _ANONYMOUS
        if not self.first_try:
            raise Unauthenticated(f"this request needs a key; {_HOW}")
        # nginx adds no header by default, but gives itself away by speaking HTTP/1.0.
        if shown.old_http or not _direct(shown.headers, shown.client, shown.port):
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
