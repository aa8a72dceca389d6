"""The native runtime, and one link to a node: over the network, or within this process.

The library restores a lost link by itself, with its names and sessions. But it gives up for good, and silently, if a
try is reset, as one often is while a node is dying. Sova then starts anew, and every name is taken again.
"""

import asyncio
import ctypes
import functools
import logging
import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import slim_bindings as slim
from slim_bindings._slim_bindings import slim_bindings as _core
from slim_bindings._slim_bindings import slim_rpc as _rpc
from yarl import URL

from sova.background import Background
from sova.model.errors import ConfigError, Unreachable
from sova.net.address import Address, is_loopback
from sova.net.tls import ClientTls, PemFile, ServerTls
from sova.protocols.a2a.slim import nagle
from sova.protocols.a2a.slim.identity import Identity, Papers
from sova.protocols.slim import SlimName

log = logging.getLogger(__name__)

FAILURES: tuple[type[Exception], ...] = slim.SlimError, slim.RpcError
REDIAL = timedelta(seconds=0.5)
KEEP_ALIVE = timedelta(seconds=20)
THREADS = 2
PATIENCE = 5.0
"""Seconds for a node to confirm a subscription."""
FAREWELL = 1.0
"""Seconds for a peer to confirm that a session has ended."""


@functools.cache
def _start_runtime() -> None:
    tracing = slim.new_tracing_config()
    tracing.log_level = "off"  # It would write to standard output, and with the words of errors.
    runtime = slim.new_runtime_config()
    runtime.n_cores = THREADS
    slim.initialize_with_configs(runtime, tracing, [slim.new_service_config()])
    for module in (_core, _rpc):
        module._UniffiRustBufferBuilder.write = _write


def _write(self: Any, value: bytes) -> None:
    """The generated code copies a byte at a time, which holds up the event loop for 0.2 seconds a megabyte."""
    with self._reserve(len(value)):
        ctypes.memmove(ctypes.addressof(self.rbuf.data.contents) + self.rbuf.len, value, len(value))


def native(name: SlimName) -> slim.Name:
    return slim.Name(*name.split("/"))


class App(NamedTuple):
    """A name at the node, with the papers that it shows and checks. It holds the name until nothing refers to it.

    Under tokens, two with one name and subject are the same instance to SLIM, and spoil each other's sessions.
    """

    name: SlimName
    native: slim.App
    papers: Papers
    service: slim.Service
    connection: int | None


class Link:
    def __init__(self, identity: Identity, node: str, tls: ClientTls | None = None) -> None:
        """`node` is a URL. With none, this is the node."""
        _start_runtime()
        slim.uniffi_set_event_loop(asyncio.get_running_loop())  # type: ignore[arg-type]
        self.identity, self._service = identity, slim.create_service("sova")
        self._connection: int | None = None
        self.confidential = node.startswith("https:") or is_loopback(URL(node).raw_host or "")
        """MLS covers a message, but not its metadata."""
        self._work, self._ready = Background(), asyncio.Event()
        if node:
            self._work.spawn(self._stay_linked(_client_config(node, tls)))

    async def listen(self, address: Address, tls: ServerTls | None) -> None:
        config = slim.new_insecure_server_config(str(address))
        if tls:
            config = slim.new_secure_server_config(str(address), _source(tls.cert, tls.key))
            config.tls.client_ca, config.tls.include_system_ca_certs_pool = _authority(tls.client_ca), False
        try:
            await self._service.run_server_async(config)
        except FAILURES as error:
            raise ConfigError(f"cannot listen for SLIM on {address}; check `slim.listen`: {cause(error)}") from None
        nagle.turn_off(address.port)
        self.confidential = bool(tls) or is_loopback(address.host)
        self._ready.set()

    async def _stay_linked(self, config: slim.ClientConfig) -> None:
        while True:
            self._connection = connection = await self._dial(config)
            nagle.turn_off(URL(config.endpoint).port or 0)
            self._ready.set()
            await self._given_up(connection)
            self._ready.clear()
            log.warning("the link to the SLIM node was lost, and is being made anew")
            lost, self._service = self._service, slim.create_service("sova")
            await briefly(lost.shutdown_async())

    async def _dial(self, config: slim.ClientConfig) -> int:
        told = ""
        while True:
            try:
                return await self._service.connect_async(config)
            except FAILURES as error:
                if told != (told := cause(error)):
                    log.warning("the SLIM node cannot be joined: %s", told)
            await asyncio.sleep(REDIAL.total_seconds())

    async def _given_up(self, connection: int) -> None:
        """A route can be set, with no word to the node, for just as long as the library keeps trying."""
        name = slim.Name("sova", "link", "watch")
        watch = await asyncio.to_thread(self._service.create_app_with_secret, name, secrets.token_hex())
        with suppress(*FAILURES):
            while True:
                await asyncio.sleep(REDIAL.total_seconds())
                await watch.set_route_async(name, connection)
                await watch.remove_route_async(name, connection)

    async def join(self, name: SlimName) -> App:
        """Raises Unreachable."""
        try:
            async with asyncio.timeout(PATIENCE):
                papers = await self.identity.awaited()
                await self._ready.wait()
                service, connection = self._service, self._connection
                # The asynchronous form panics outside the library's own threads.
                app = await asyncio.to_thread(service.create_app, native(name), papers.own, papers.others)
                await app.subscribe_async(native(name), connection)
        except TimeoutError:
            raise Unreachable("the SLIM node does not answer") from None
        except FAILURES as error:
            raise Unreachable(f"the SLIM node did not take Sova's name: {cause(error)}") from None
        return App(name, app, papers, service, connection)

    def is_current(self, app: App) -> bool:
        return app.service is self._service and app.papers is self.identity.papers()

    async def close(self) -> None:
        await self._work.close()
        await briefly(self._service.shutdown_async())


async def briefly(ending: Any) -> None:
    """For what ends all the same if the other side has gone."""
    with suppress(TimeoutError, *FAILURES):
        async with asyncio.timeout(FAREWELL):
            await ending


def cause(error: Exception) -> str:
    """The last in the library's chain."""
    return str(getattr(error, "message", "") or type(error).__name__).rpartition("-> ")[2][:200]


def _client_config(node: str, tls: ClientTls | None) -> slim.ClientConfig:
    encrypted = node.startswith("https:")
    config = (slim.new_secure_client_config if encrypted else slim.new_insecure_client_config)(node.rstrip("/"))
    if tls:
        config.tls.ca_source, config.tls.include_system_ca_certs_pool = _authority(tls.ca), tls.ca is None
        config.tls.source = _source(tls.cert, tls.key)
    config.connect_timeout = timedelta(seconds=PATIENCE)
    forever: Any = slim.BackoffConfig.FIXED_INTERVAL(slim.FixedIntervalBackoff(interval=REDIAL, max_attempts=2**62))
    config.backoff = forever
    config.keepalive = slim.KeepaliveConfig(
        tcp_keepalive=KEEP_ALIVE, http2_keepalive=KEEP_ALIVE, timeout=KEEP_ALIVE, keep_alive_while_idle=True
    )
    return config


def _source(cert: PemFile | None, key: PemFile | None) -> Any:
    source: Any = slim.TlsSource
    return source.PEM(cert.content.decode(), key.content.decode()) if cert and key else source.NONE()


def _authority(ca: PemFile | None) -> Any:
    source: Any = slim.CaSource
    return source.PEM(ca.content.decode()) if ca else source.NONE()
