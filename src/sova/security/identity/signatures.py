"""Requests that a DID has signed (RFC 9421), as ANP's clients send them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import http_sf
from http_message_signatures import (
    HTTPMessageSignaturesException,
    HTTPMessageVerifier,
    HTTPSignatureAlgorithm,
    HTTPSignatureKeyResolver,
    algorithms,
)

from sova.model.call import Caller, Standing
from sova.net.asgi import BadCredential
from sova.security.did import BadDid, Key, Resolver, Unresolved
from sova.security.identity import names
from sova.security.identity.names import Names
from sova.security.identity.replays import Replayed, Replays, Stale
from sova.security.identity.shown import Shown, remember
from sova.security.rights import matches

MAX_INPUT = 4096
_ALGORITHMS: dict[object, type[HTTPSignatureAlgorithm]] = {
    "Ed25519": algorithms.ED25519,
    "P-256": algorithms.ECDSA_P256_SHA256,
    "P-384": algorithms.ECDSA_P384_SHA384,
}


class _Input(NamedTuple):
    key_id: str
    nonce: str
    created: int
    expires: int | None


class _Message(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]


class _Verifier(HTTPMessageVerifier, HTTPSignatureKeyResolver):
    def __init__(self, key: Key) -> None:
        if (algorithm := _ALGORITHMS.get(key.get("crv"))) is None:
            raise _refused("invalid_verification_method", "the key must be Ed25519, P-256 or P-384")
        super().__init__(signature_algorithm=algorithm, key_resolver=self)
        self._key = key

    def resolve_public_key(self, key_id: str) -> Any:
        return self._key.public_key

    def validate_created_and_expires(self, sig_input: Any, max_age: Any = None) -> None:
        """They are judged before the DID is resolved, and by Sova's own clock and skew."""


class Signatures:
    def __init__(
        self, dids: Sequence[str], resolver: Resolver, known: Names, replays: Replays, clock: Callable[[], float]
    ) -> None:
        """`dids` has the patterns of all that may call."""
        self._dids, self._resolver, self._names, self._replays, self._clock = dids, resolver, known, replays, clock
        self._callers: dict[str, Caller] = {}

    async def caller(self, shown: Shown) -> Caller:
        """The cheap checks come first, and the body is read last."""
        given = _input(shown.headers["signature-input"])
        did = given.key_id.partition("#")[0]
        if not any(matches(it, did) for it in self._dids):
            raise _refused("invalid_did", "that DID is neither in `callers` nor in `identity.dids`")
        caller = self._callers.get(did) or self._names.named(names.of_did(did))
        try:
            await (self._confirm if shown.caller else self._verify)(shown, given, caller)
        except BadDid as error:
            raise _refused("invalid_did", str(error)) from None
        except (Stale, Replayed) as error:
            code = "invalid_nonce" if isinstance(error, Replayed) else "invalid_timestamp"
            raise _refused(code, f"the signature {error}") from None
        return self._callers.get(did) or remember(self._callers, did, caller)

    async def _verify(self, shown: Shown, given: _Input, caller: Caller) -> None:
        self._replays.check_age(given.created)
        if given.expires is not None and given.expires + self._replays.skew < self._clock():
            raise Stale("has expired")
        key = await self._key(given, caller)
        verifier, message = _Verifier(key), _Message(shown.method, shown.url(), shown.headers)
        needed = ["@method", "@target-uri", *(shown.headers.keys() & {"sova-on-behalf-of", "sova-agent"})]
        try:
            results = verifier.verify(message, require_components=needed)
        except HTTPMessageSignaturesException:
            raise _refused(
                "invalid_signature",
                f"the signature must be by that key, and cover {', '.join(needed)}; "
                "behind a proxy or a name, Sova needs its `public_url`",
            ) from None
        await self._replays.spend(caller, given.nonce, given.created)
        try:
            verifier.verify_body(message, results, await shown.body())
        except HTTPMessageSignaturesException:
            raise _refused("invalid_content_digest", "the signature must cover the body's Content-Digest") from None
        shown.signer = key.public_key

    async def _confirm(self, shown: Shown, given: _Input, caller: Caller) -> None:
        with suppress(Unresolved):
            if (await self._key(given, caller)).public_key != shown.signer:
                raise BadDid("the DID's key has been replaced")

    async def _key(self, given: _Input, caller: Caller) -> Key:
        """Anyone can make up DIDs that fit a pattern, so one of those counts as named only once it has signed."""
        did = caller.subject
        named = did in self._dids or (did in self._callers and caller.standing is not Standing.STRANGER)
        return (await self._resolver.resolve(did, named=named)).key(given.key_id, "authentication")


def _input(header: str) -> _Input:
    if len(header) > MAX_INPUT:
        raise _refused("invalid_request", f"Signature-Input may have {MAX_INPUT:,} characters")
    with suppress(ValueError, KeyError):
        parsed: Any = http_sf.parse(header.encode(), tltype="dictionary")
        [(_, given)] = parsed.values()
        it = _Input(given["keyid"], given["nonce"], given["created"], given.get("expires"))
        if type(it.key_id) is type(it.nonce) is str and type(it.created) is type(it.expires or 0) is int:
            return it
    raise _refused("invalid_request", "Signature-Input must have one signature, with `keyid`, `created` and `nonce`")


def _refused(code: str, problem: str) -> BadCredential:
    return BadCredential(problem, f'DIDWba realm="sova", error="{code}"')
