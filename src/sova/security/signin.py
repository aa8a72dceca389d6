"""The authorization code grant with PKCE: choosing who Sova is, sending the user off, and taking them back."""

import base64
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
from yarl import URL

from sova.model import json
from sova.model.errors import InvalidParams, Unsupported
from sova.model.json import Object
from sova.net.client import Client, Route
from sova.security.authority import Authority, authority_route, discover
from sova.security.tokens import OAuthError, Token, TokenEndpoint, ask

_BASIC, _POST = "client_secret_basic", "client_secret_post"


@dataclass(frozen=True, slots=True)
class Wishes:
    redirect_uri: str
    client_id: str = ""
    client_secret: str = ""
    scope: str = ""
    document_url: str = ""
    """Where Sova publishes its Client ID Metadata Document, if it does."""


def client_metadata(*redirect_uris: str) -> Object:
    return {
        "client_name": "Sova",
        "application_type": "native",
        "redirect_uris": redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


class SignIn(msgspec.Struct, frozen=True):
    """One attempt, from when the user is sent to the authorization server. It is stored."""

    replicas: list[str]
    metadata: Object
    resource: str
    endpoint: TokenEndpoint
    redirect_uri: str
    scope: str
    state: str
    verifier: str

    @classmethod
    async def begin(cls, client: Client, route: Route, replicas: Sequence[str], wishes: Wishes) -> Self:
        authority = await discover(client, route, replicas)
        if "S256" not in authority.supported("code_challenge_methods") or not authority.endpoint("authorization"):
            raise Unsupported("the agent's authorization server offers no sign-in with PKCE (S256), which Sova needs")
        scopes = wishes.scope.split() or authority.scopes
        if scopes and "offline_access" in authority.supported("scopes"):  # Some give no refresh token without it.
            scopes = [*scopes, "offline_access"]
        scope, route = " ".join(dict.fromkeys(scopes)), authority_route(authority.agent, route)
        endpoint = await _identity(client, route, authority, wishes, scope)
        state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        about = list(map(str, replicas)), authority.metadata, authority.resource
        return cls(*about, endpoint, wishes.redirect_uri, scope, state, verifier)

    @property
    def authority(self) -> Authority:
        return Authority(URL(self.replicas[0]), self.metadata, self.resource, self.scope.split())

    @property
    def url(self) -> str:
        """For the user's browser."""
        query = {
            "response_type": "code",
            "client_id": self.endpoint.client_id,
            "redirect_uri": self.redirect_uri,
            "scope": self.scope,
            "resource": self.authority.resource,
            "state": self.state,
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode()[:-1],
            "code_challenge_method": "S256",
        }
        return str(URL(self.authority.endpoint("authorization")).update_query({k: v for k, v in query.items() if v}))

    async def finish(self, client: Client, route: Route, answer: Mapping[str, str]) -> Token:
        """`answer` is the query that the browser came back with. Not even an error counts before `iss` (RFC 9207)."""
        promised = self.authority.supports("authorization_response_iss_parameter")
        if (promised or "iss" in answer) and answer.get("iss") != self.authority.issuer:
            raise InvalidParams("the answer does not come from the authorization server that was asked")
        if "error" in answer or not answer.get("code"):
            raise OAuthError("the sign-in", answer)
        return await self.endpoint.grant(
            client,
            authority_route(self.authority.agent, route),
            "authorization_code",
            code=answer["code"],
            code_verifier=self.verifier,
            redirect_uri=self.redirect_uri,
            resource=self.authority.resource,
        )


async def _identity(client: Client, route: Route, authority: Authority, wishes: Wishes, scope: str) -> TokenEndpoint:
    """In the order that MCP prefers: a client that is registered already, a metadata document, registration."""
    url, methods = authority.endpoint("token"), authority.supported("token_endpoint_auth_methods")
    with_secret = _POST if _POST in methods and _BASIC not in methods else _BASIC
    if wishes.client_id:
        return TokenEndpoint(url, wishes.client_id, wishes.client_secret, with_secret)
    if wishes.document_url and authority.supports("client_id_metadata_document"):
        return TokenEndpoint(url, wishes.document_url)
    if not (registration := authority.endpoint("registration")):
        other = ", or give Sova an https `public_url`" if authority.supports("client_id_metadata_document") else ""
        raise Unsupported(
            f"the authorization server does not let clients register themselves; register one there with the redirect "
            f"URI {wishes.redirect_uri} and give --client-id{other}"
        )
    method = with_secret if methods and "none" not in methods else "none"
    wanted = client_metadata(wishes.redirect_uri) | {"token_endpoint_auth_method": method}
    body = json.encode(wanted | {"scope": scope} if scope else wanted)
    status, answer = await ask(client, route, registration, {"Content-Type": "application/json"}, body)
    if status in (401, 403, 404, 405) and "error" not in answer:
        raise Unsupported("Sova cannot register itself; give --client-id, or set `auth` if the agent takes a fixed key")
    if status not in (200, 201) or not answer.get("client_id"):
        raise OAuthError("to register Sova", answer)
    method = str(answer.get("token_endpoint_auth_method") or with_secret)
    secret = "" if method == "none" else str(answer.get("client_secret") or "")
    return TokenEndpoint(url, str(answer["client_id"]), secret, method)
