"""An MCP server on the official SDK that takes only OAuth, and is its own authorization server.

Its user agrees to everything at once. A refresh token is good for one use.
"""

import secrets
import sys
import time
from collections import Counter

import httpx

from tests.peers.processes import PATIENCE, Server

CLIENT_ID, CLIENT_SECRET = "known:client", "its secret+/="


class OAuthServer(Server):
    ready_path = "/.well-known/oauth-authorization-server"

    def __init__(self, folder):
        super().__init__(folder)
        self.mcp_url = f"{self.url}/mcp"
        self.command = [sys.executable, "-m", "tests.peers.oauth_server", str(self.port)]
        self._http = httpx.Client(trust_env=False, timeout=PATIENCE, headers={"Connection": "close"})

    def control(self, **orders):
        """Takes `lifetime` and `forget`, a list of tables. Returns the live tokens and a count of each grant."""
        return self._http.post(f"{self.url}/control", json=orders).raise_for_status().json()

    def consent(self, url):
        """Plays the browser, and returns the address that it is sent back to."""
        return self._http.get(url).headers["location"]


def main(port):
    from mcp.server.auth.middleware.auth_context import get_access_token
    from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
    from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
    from mcp.server.mcpserver import MCPServer
    from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
    from starlette.responses import JSONResponse

    base = f"http://127.0.0.1:{port}"

    class AnyPort(OAuthClientInformationFull):
        def validate_redirect_uri(self, redirect_uri):
            return redirect_uri

    known = AnyPort(
        client_id=CLIENT_ID,
        client_secret=CLIENT_SECRET,
        token_endpoint_auth_method="client_secret_basic",
        redirect_uris=["http://127.0.0.1/callback"],
        scope="tools",
    )

    class Provider:
        def __init__(self):
            self.clients, self.codes, self.access, self.refresh = {CLIENT_ID: known}, {}, {}, {}
            self.grants, self.lifetime = Counter(), 3600

        async def get_client(self, client_id):
            return self.clients.get(client_id)

        async def register_client(self, client_info):
            self.clients[client_info.client_id] = client_info

        async def authorize(self, client, params):
            code, asked = secrets.token_hex(), params.model_dump(exclude={"state"})
            self.codes[code] = AuthorizationCode(
                code=code, client_id=client.client_id, expires_at=time.time() + 60, **asked
            )
            return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state, iss=base)

        async def load_authorization_code(self, client, authorization_code):
            return self.codes.pop(authorization_code, None)

        async def load_refresh_token(self, client, refresh_token):
            return self.refresh.pop(refresh_token, None)

        async def load_access_token(self, token):
            return self.access.get(token)

        async def exchange_authorization_code(self, client, authorization_code):
            return self._issue("code", authorization_code)

        async def exchange_refresh_token(self, client, refresh_token, scopes):
            return self._issue("refresh", refresh_token)

        async def revoke_token(self, token):
            for table in (self.access, self.refresh):
                for name in [name for name, it in table.items() if it.client_id == token.client_id]:
                    del table[name]

        def _issue(self, kind, grant):
            self.grants[kind] += 1
            access, refresh = secrets.token_hex(), secrets.token_hex()
            about = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
            self.access[access] = AccessToken(token=access, **about)
            self.refresh[refresh] = RefreshToken(token=refresh, **about)
            return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)

    provider = Provider()
    auth = AuthSettings(
        issuer_url=base,
        resource_server_url=f"{base}/mcp",
        validate_token_resource=True,
        required_scopes=["tools"],
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["tools"]),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("Guarded", auth_server_provider=provider, auth=auth, log_level="WARNING")

    @server.tool()
    def whoami() -> str:
        """The client that the token was issued to."""
        return get_access_token().client_id

    @server.custom_route("/control", ["POST"])
    async def control(request):
        orders = await request.json()
        provider.lifetime = orders.get("lifetime", provider.lifetime)
        for table in orders.get("forget", ()):
            getattr(provider, table).clear()
        return JSONResponse(
            {"tokens": [*provider.access, *provider.refresh], "code": 0, "refresh": 0, **provider.grants}
        )

    server.run("streamable-http", port=port)


if __name__ == "__main__":
    main(int(sys.argv[1]))
