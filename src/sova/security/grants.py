"""Sova's own tokens when they come back as credentials, and narrower ones on request."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from sova.model import json
from sova.model.call import Caller, Grant, Voucher
from sova.model.errors import Forbidden, InvalidParams, Unauthenticated
from sova.model.ids import new_id
from sova.net.asgi import BadCredential
from sova.security.attestation import KIND, LONGEST_LIFE, SEALED, Attester
from sova.security.identity.shown import remember
from sova.security.rights import Right
from sova.security.standing import delegated

HOLDER = "grant:"
"""In a chain, what sets the holder of a grant apart from an agent."""
MAX_RIGHTS = 4096
"""Characters in all of a grant's lists. Any caller can ask for one, and Sova remembers those that it is shown."""


@dataclass(slots=True)
class _Presented:
    key_id: str
    expires_at: float
    voucher: Voucher
    caller: Caller | None = None


class Grants:
    def __init__(self, attester: Attester, is_open: Callable[[Grant], Awaitable[bool]]) -> None:
        """`is_open` says whether a grant's task is unfinished, and its agents may still call what it allows."""
        self._attester, self._is_open = attester, is_open
        self._presented: dict[str, _Presented] = {}

    def knows(self, token: str) -> bool:
        return token in self._presented

    async def caller(self, token: str, as_now: Callable[[Voucher], Caller | None], *, again: bool) -> Caller:
        """`as_now` gives a caller's present standing, so that a grant is never worth more. Raises Unauthenticated.

        `again` is for a request that was let in and still lasts. If its token is tied to a task, so is the request.
        """
        attester = self._attester
        it = self._presented.get(token) or await self._read(token)
        grant = it.voucher.grant
        assert grant is not None
        expired = attester.clock() >= it.expires_at and not (again and grant.task)
        if expired or not attester.signer.holds(it.key_id):
            raise BadCredential("that token has expired; one for a task can be renewed in time at POST /api/grants")
        if grant.task and not await self._is_open(grant):
            raise BadCredential("that token ended with its task, or with the `may_call` that it rests on")
        if (granter := as_now(it.voucher)) is None:
            raise BadCredential("the caller for whom that token was issued is no longer known")
        if len(grant.chain) > attester.settings.max_hops:
            raise Forbidden(
                f"the call has passed through {len(grant.chain)} hands, and may loop: {' > '.join(grant.chain)}"
            )
        standing = delegated(granter.standing)
        now, last = (standing, granter.slice, granter.name), it.caller
        if last is None or (last.standing, last.slice, last.name) != now:
            last = it.caller = replace(it.voucher, name=granter.name).caller(standing, granter.slice)
        return last

    async def _read(self, token: str) -> _Presented:
        try:
            key_id, claims = await self._attester.signer.verify_anew(token, KIND)
        except Unauthenticated as error:
            raise BadCredential(str(error)) from None
        if SEALED not in claims:
            raise Forbidden(f"{claims['aud']!r} may not call onward; an operator allows that with its `may_call`")
        return remember(
            self._presented, token, _Presented(key_id, claims["exp"], self._attester.unseal(claims[SEALED]))
        )

    def narrowed(
        self, caller: Caller, *, allow: Sequence[Right] | None, purpose: str, task: str, holder: str, ttl: float | None
    ) -> tuple[str, float]:
        """A token, and when it expires. `task` must be the caller's own. With nothing asked, it renews a task's."""
        attester, held = self._attester, caller.grant
        if held and (purpose not in ("", held.purpose) or task not in ("", held.task)):
            raise Forbidden("a grant's purpose and task cannot be changed by its holder")
        if held is None or holder:
            earlier = held or Grant(purpose=purpose, task=task)
            held = replace(earlier, chain=[*earlier.chain, HOLDER + (holder or new_id())])
        if allow is not None:
            held = replace(held, rights=[*held.rights, list(map(str, allow))])
            if len(json.encode(held.rights)) > MAX_RIGHTS:
                raise InvalidParams(f"a grant's lists may have {MAX_RIGHTS:,} characters in all; use names with *")
        now = attester.clock()
        expires_at = min(now + min(ttl or math.inf, attester.settings.ttl), held.deadline or math.inf)
        if not held.task:  # Nothing else would end it, so it cannot be renewed, nor outlast its caller's own token.
            expires_at = min(expires_at, float(caller.claims.get("exp", math.inf)))
            held = replace(held, deadline=expires_at)
        elif held.deadline is None:  # A paused task may never end.
            held = replace(held, deadline=now + LONGEST_LIFE)
        who = replace(Voucher.of(caller, claims=True), grant=held)
        return attester.issue(who, attester.signer.issuer, expires_at=expires_at, sealed=who), expires_at
