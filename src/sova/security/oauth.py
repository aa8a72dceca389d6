"""Access tokens that Sova gets by itself: as a client (RFC 6749, 4.4), or in exchange for who is calling (RFC 8693)."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Literal

from yarl import URL

from sova.background import Background
from sova.model.settings import Settings
from sova.net.address import HttpUrl
from sova.net.client import Client, Credential, Route
from sova.net.tls import ClientTls
from sova.security.attribution import attribution_at
from sova.security.tokens import Bearer, Token, TokenEndpoint

MAX_EXCHANGED = 10_000
"""Callers whose tokens are kept for one agent."""
_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_JWT = "urn:ietf:params:oauth:token-type:jwt"


class OAuthClient(Settings, frozen=True, kw_only=True):
    token_url: HttpUrl
    """The authorization server's token endpoint."""
    client_id: str
    """Sova's id as an OAuth client."""
    client_secret: str = ""
    """Sova's secret as an OAuth client, unless `tls` has a certificate."""
    method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    """How the secret is shown to the token endpoint."""
    scope: str = ""
    """Scopes to ask for, with spaces between them."""
    audience: str = ""
    """The `audience` to ask for."""
    resource: str = ""
    """The `resource` to ask for (RFC 8707)."""
    tls: ClientTls | None = None
    """For reaching the token endpoint: `ca` in place of the system's authorities, and `cert` and `key` for mutual
    TLS."""
    exchange: bool = False
    """Each caller gets a token of its own, by RFC 8693. The authorization server must trust Sova's keys."""

    def __post_init__(self) -> None:
        if not (self.client_secret or (self.tls and self.tls.cert)):
            raise ValueError("give `client_secret`, or a client certificate in `tls`")


class Granted(Bearer):
    """As the client itself or, given a source of subject tokens, for that subject."""

    def __init__(
        self, settings: OAuthClient, client: Client, background: Background, subject: Callable[[], str] | None = None
    ) -> None:
        super().__init__(background)
        self._settings, self._client, self._subject = settings, client, subject

    async def renewed(self, route: Route) -> Token:
        it, url = self._settings, URL(self._settings.token_url)
        endpoint = TokenEndpoint(it.token_url, it.client_id, it.client_secret, it.method)
        form = {"scope": it.scope, "audience": it.audience, "resource": it.resource}
        if self._subject is not None:
            form |= {"subject_token": self._subject(), "subject_token_type": _JWT}
        grant = "client_credentials" if self._subject is None else _EXCHANGE
        return await endpoint.grant(self._client, Route(url.__eq__, tls=it.tls), grant, **form)


class OAuthTokens:
    """Those for one agent."""

    def __init__(self, settings: OAuthClient, replicas: Sequence[str], client: Client, background: Background) -> None:
        self._settings, self._replicas, self._client, self._background = settings, replicas, client, background
        self._own = Granted(settings, client, background)
        self._exchanged: OrderedDict[tuple[str, ...], Granted] = OrderedDict()

    def credential(self) -> Credential:
        """A probe is made for nobody, so it shows the client's own token."""
        if not self._settings.exchange or (call := attribution_at(self._replicas)) is None:
            return self._own
        key = call.who.identity
        if key not in self._exchanged:
            self._exchanged[key] = Granted(
                self._settings, self._client, self._background, lambda: call.token(onward=False)
            )
            if len(self._exchanged) > MAX_EXCHANGED:
                self._exchanged.popitem(last=False)
        self._exchanged.move_to_end(key)
        return self._exchanged[key]
