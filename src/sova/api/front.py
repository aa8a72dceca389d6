"""The ASGI application: routes each request, and logs and counts it when it ends."""

import asyncio
import importlib
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from sova.api import answer, callbacks, oauth_client, quick, session
from sova.api.context import Context
from sova.console import server as console
from sova.directory.directory import Directory
from sova.discovery.publisher import Publisher
from sova.exchange.people import links
from sova.infrastructure.reservation import CALLBACKS
from sova.model import json
from sova.model.errors import Misdirected, NotFound, SovaError
from sova.model.files import PATH as FILES
from sova.net.asgi import HttpRequest, Receive, Scope, Send, headers_of, status_of
from sova.protocols.files.server import FileServer
from sova.protocols.registry import Protocols
from sova.protocols.site import Site, explained
from sova.security import browser, standing
from sova.security.logins import Logins
from sova.store import Store
from sova.telemetry import Access, metrics

OPEN_DOCUMENTS: dict[str, tuple[str, Callable[[Site], json.Object]]] = {
    oauth_client.PATH: ("client_document", oauth_client.document),
    "/.well-known/jwks.json": ("jwks", lambda site: site.signer.jwks()),
}
"""What other servers fetch with no key, each with its operation's name."""


def error_body(error: SovaError) -> bytes:
    return json.encode({"error": {"reason": error.reason, "message": str(error)}})


async def _send_unstored(send: Send, message: Scope) -> None:
    """A cache keeps no answer to a request with `Authorization`, but knows of no such rule for a cookie."""
    if message["type"] == "http.response.start":
        others = (it for it in message.get("headers", ()) if it[0].lower() != b"cache-control")
        message["headers"] = [*others, (b"cache-control", b"no-store")]
    await send(message)


async def _send_last(send: Send, message: Scope) -> None:
    if message["type"] == "http.response.start":
        message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
    await send(message)


class Front:
    def __init__(
        self,
        site: Site,
        directory: Directory,
        store: Store,
        protocols: Protocols,
        publisher: Publisher,
        logins: Logins,
        own_user_agent: str,
    ) -> None:
        self._logins, self._own_user_agent = logins, own_user_agent
        self._publisher, self._files = publisher, FileServer(site, directory.roster)
        self.draining = False
        self.lingering = False
        """It is unready and still serves. Each answer closes its connection, so that none is idle when it stops."""
        self._site, self._directory, self._store, self._protocols = site, directory, store, protocols
        self._management: Any = None
        self._version = [(b"sova-version", version("sova-gateway").encode())]
        """Tells a client that it has reached Sova, and not something else on that port."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.lingering:
            send = partial(_send_last, send)
        request = HttpRequest(scope, receive, send)
        path: str = scope["raw_path"].decode()
        if path in ("/healthz", "/readyz"):
            await self._health(request, path)
            return
        target = self._protocols.target(path)
        access = Access.start(target.protocol if target else "api", scope["client"][0] if scope["client"] else "")
        try:
            if request.headers.get("user-agent") == self._own_user_agent:
                # As when an agent's card advertises its address at Sova. The call then falls back to the agent.
                raise Misdirected("this request came from this very node")
            if browser.CSRF in request.headers:
                request.send = partial(_send_unstored, send)
            if "aid-pka" in request.headers.get("accept-signature", "") and self._proves(request):
                await self._publisher.serve("dns", request, path, access)
            elif target is not None:
                access.agent = target.agent
                plugin = self._protocols[target.protocol]
                upgrades = "upgrade" in request.headers and request.headers["upgrade"].lower() == "websocket"
                await (plugin.serve_socket if upgrades else plugin.serve)(request, target.agent, target.path, access)
            elif f"{path}/".startswith(f"{FILES}/"):
                await self._files.serve(request, path, access)
            elif path.startswith(links.PATH):
                await answer.serve(self._site, request, path, access)
            elif path.startswith(CALLBACKS):
                await callbacks.serve(self._site.infrastructure.keeper, request, path, access)
            else:
                await self._operations(request, path, access)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if not request.status:
                await request.respond(status_of(error), error_body(error), headers=headers_of(error))
        except asyncio.CancelledError:
            access.error = "SHUTTING_DOWN"  # The server cancels a request only after closing its connection.
        finally:
            access.status = request.status
            self._site.telemetry.finish(access)

    def _proves(self, request: HttpRequest) -> bool:
        """AID asks for its proof at an agent's own address, with no key."""
        return request.method == "GET" and "dns" in self._publisher.window.serving

    async def _health(self, request: HttpRequest, path: str) -> None:
        problem = ""
        if path == "/readyz":
            usable = self._store.database.writable and self._site.cluster.ready
            problem = "draining" if self.draining else "" if usable else "store unavailable"
        await request.respond(503 if problem else 200, json.encode({"status": problem or "ok"}))

    async def _operations(self, request: HttpRequest, path: str, access: Access) -> None:
        if mechanism := self._publisher.owner_of(path):
            await self._publisher.serve(mechanism, request, path, access)
            return
        if request.method == "GET" and path in OPEN_DOCUMENTS:
            access.operation, write = OPEN_DOCUMENTS[path]
            await self._site.hold_back_stranger()
            await self._site.signer.catch_up()
            await request.respond(200, json.encode(write(self._site)))
            return
        if f"{path}/".startswith(f"{console.PATH}/"):
            access.operation = "console"
            await self._site.hold_back_stranger()
            await console.serve(request, path)
            return
        if signing_in := session.ROUTES.get((request.method, path)):
            await session.serve(signing_in, session.Visit(self._site, request, access, self._version))
            return
        caller = await self._site.identify(request, access)
        if path == "/metrics":
            access.operation = "metrics"
            standing.require_metrics(caller)
            shows = partial(self._site.exchange.warden.shows, caller)
            await request.respond(200, await self._site.telemetry.metrics.scrape(shows), metrics.CONTENT_TYPE)
            return
        context = Context(self._site, self._directory, self._logins, caller, access, request)
        if matched := quick.match(request.method, path):
            route, name = matched
            access.operation = route.serve.__name__
            await request.respond(200, json.encode(await route.serve(context, name)), headers=self._version)
        elif path.startswith("/api/"):
            if self._management is None:
                # FastAPI takes a third of a second to load, which neither start-up nor calls should wait for.
                module = await asyncio.to_thread(importlib.import_module, "sova.api.management")
                self._management = self._management or module.Management()
            await self._management.serve(context, self._version)
        else:
            raise NotFound("there is nothing here; agents are at /agents/NAME, and `sova agents` lists them")
