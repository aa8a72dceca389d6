"""Issuers of tokens: the npm package oidc-provider, and one on PyJWT that signs whatever a test asks for."""

import shutil
import time
from pathlib import Path
from uuid import uuid4

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from tests.peers import processes, scripted

AUDIENCE = "https://sova.test"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def jwk_of(key):
    return jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)


class OidcProvider(processes.Server):
    ready_path = "/.well-known/openid-configuration"

    def __init__(self, folder):
        super().__init__(folder)
        peers = processes.ROOT / "tests/peers/node"
        processes.require(peers / "node_modules/oidc-provider", "`make test` installs it")
        node = processes.require(Path(shutil.which("node") or "node"), "install Node.js")
        self.command = [node, peers / "oidc.js", str(self.port)]

    async def token(self, session, audience=AUDIENCE, headers=None):
        form = {"grant_type": "client_credentials", "resource": audience, "scope": "call"}
        headers = {"Authorization": "Basic Ym90OnNlY3JldA==", **(headers or {})}  # bot:secret
        async with session.post(f"{self.url}/token", data=form, headers=headers) as response:
            assert response.status == 200, await response.text()
            return (await response.json())["access_token"]


class ScriptedIssuer(scripted.Server):
    def __init__(self):
        super().__init__()
        self.down, self.fetches = False, 0
        self.rotate()

    def rotate(self):
        self.key, self.key_id = new_key(), uuid4().hex

    async def _handle(self, request):
        if self.down:
            return web.Response(status=503)
        if request.path == "/keys":
            self.fetches += 1
            return web.json_response({"keys": [{"kty": "unheard-of"}, jwk_of(self.key) | {"kid": self.key_id}]})
        if request.path == "/.well-known/oauth-authorization-server":
            return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        return web.Response(status=404)

    def token(self, *, key=None, algorithm="ES256", kid=None, typ="JWT", **claims):
        """A claim that is None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "carol", "exp": int(time.time()) + 600} | claims
        claims = {name: it for name, it in claims.items() if it is not None}
        key = None if algorithm == "none" else key or self.key
        return jwt.encode(claims, key, algorithm, {"kid": kid or self.key_id, "typ": typ})
