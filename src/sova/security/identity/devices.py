"""Callers over CoAP. The listener has checked the cryptography, and says which secret a request was protected with."""

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from sova.model.call import Caller
from sova.model.errors import Unauthenticated
from sova.model.settings import BadSetting, suggest
from sova.net.coap.settings import CoapSettings, OscoreSettings
from sova.security.callers import CallerSettings
from sova.security.keys import ISSUER


class Devices:
    """Each is the same owner as with a key in its name, so it finds its tasks in any protocol."""

    def __init__(self, callers: Mapping[str, CallerSettings], unprotected: str = "") -> None:
        self.contexts = {it.oscore.id_of(name): it.oscore for name, it in callers.items() if it.oscore}
        """By Sender ID."""
        self._callers: dict[OscoreSettings | None, Caller] = {
            it.oscore: _caller(name, it, "oscore") for name, it in callers.items() if it.oscore
        }
        if unprotected:
            self._callers[None] = _caller(unprotected, callers[unprotected], "")
        self._named = {it.name: it for it in self._callers.values()}

    def caller(self, oscore: OscoreSettings | None) -> Caller:
        if (caller := self._callers.get(oscore)) is None:
            raise Unauthenticated("that caller has been removed, or its OSCORE secret replaced")
        return caller

    def named(self, name: str) -> Caller | None:
        return self._named.get(name)


def check_devices(callers: Mapping[str, CallerSettings], coap: CoapSettings | None) -> None:
    """Raises BadSetting."""
    secrets: dict[bytes, str] = {}
    ids: dict[bytes, str] = {}
    for name, context in ((name, it.oscore) for name, it in callers.items() if it.oscore):
        key = ("callers", name, "oscore")
        if (holder := secrets.setdefault(context.secret, name)) != name:
            raise BadSetting(key, f"{holder!r} has the same secret; give each its own")
        if (holder := ids.setdefault(context.id_of(name), name)) != name:
            raise BadSetting(key, f"{holder!r} has the same Sender ID; give one of them another `client_id`")
        if context.id_of(name) == context.server_id:
            raise BadSetting(key, "the two sides need different ids; change `server_id` or `client_id`")
    if coap and coap.unprotected:
        if coap.unprotected not in callers:
            advice = suggest(coap.unprotected, list(callers)) if callers else "add it there"
            raise BadSetting(("coap", "unprotected"), f"`callers` has no such caller; {advice}")
        if callers[coap.unprotected].admin:
            raise BadSetting(("coap", "unprotected"), "anyone could be that caller, so name one that is no admin")


def check_contexts(callers: Mapping[str, CallerSettings], agents: Iterable[tuple[str, str, OscoreSettings]]) -> None:
    """Two devices with one secret would use the same nonces (RFC 8613, 3.3). `agents` has a name, a URL and a context
    for each replica. Raises BadSetting."""
    holders = {
        (it.oscore.secret, it.oscore.salt): ("", f"the caller {name!r}") for name, it in callers.items() if it.oscore
    }
    for name, url, context in agents:
        host = urlsplit(url).hostname or url
        place, holder = holders.setdefault((context.secret, context.salt), (host, f"a device of {name!r}"))
        if place != host:
            problem = f"{holder} has the same secret, so nonces would repeat; give each device and direction its own"
            raise BadSetting(("agents", name, "auth", "oscore"), problem)


def _caller(name: str, entry: CallerSettings, proof: str) -> Caller:
    return Caller(ISSUER, name, entry.standing, slice=entry.slice, name=name, kind=entry.kind or "", proof=proof)
