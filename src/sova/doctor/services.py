"""The servers that a config names, each asked as Sova would ask it, and in no way that leaves a mark."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from email.utils import parsedate_to_datetime
from logging.handlers import BufferingHandler

from yarl import URL

from sova.config import Config
from sova.discovery.federation.fetching import fetch_page, route_to
from sova.discovery.federation.settings import PeerSettings
from sova.discovery.federation.wire import Ask
from sova.doctor.connection import connect, through
from sova.doctor.findings import Check, Findings, counted, ok, problem, warning
from sova.doctor.tree import Leaf
from sova.exchange.files.settings import S3Settings
from sova.net.address import HttpUrl
from sova.net.client import Client
from sova.net.mqtt import Broker, MqttSettings
from sova.security.identity.issuer import IssuerSite
from sova.security.identity.jose import public_key
from sova.security.identity.settings import IssuerSettings
from sova.telemetry.settings import TracingSettings, in_effect

_ASKED_PROPERLY = ("public_url", "peers", "identity", "files")


def checks(config: Config, leaves: Sequence[Leaf], client: Client) -> Iterator[Check]:
    for name, issuer in config.identity.issuers.items():
        asking = _issuer(issuer, client, config.identity.skew)
        yield Check(f"identity.issuers.{name}", through(issuer.jwks or issuer.url, issuer.tls, asking))
    for name, peer in config.peers.items():
        yield Check(f"peers.{name}", through(peer.url, peer.tls, _peer(peer, client)), "check its `url` and `key`")
    if config.mqtt:
        yield Check("mqtt", _broker(config.mqtt), "check `url`, `username` and `password`, and that it is running")
    if s3 := config.files.s3:
        yield Check("files.s3", through(s3.url, s3.tls, _bucket(s3, client)))
    if tracing := in_effect(config.tracing, os.environ):
        yield Check("tracing", _collector(tracing))
    for leaf in leaves:
        # `files.sova_url` is where the agent reaches Sova, which says nothing from here.
        is_agent = leaf.path[0] == "agents" and leaf.path[2] in ("url", "urls", "files")
        if isinstance(leaf.value, HttpUrl) and leaf.path[0] not in _ASKED_PROPERLY and not is_agent:
            yield Check(leaf.key, _listens(leaf))


async def _listens(leaf: Leaf) -> Findings:
    """For a webhook, a token endpoint or a network's API, where any request would do something."""
    yield await connect(URL(leaf.value), getattr(leaf.group, "tls", None))


async def _issuer(settings: IssuerSettings, client: Client, skew: float) -> Findings:
    site = IssuerSite(settings, client)
    try:
        keys = [it for it in await site.fetch_keys() if public_key(it) is not None]
    except ValueError:
        yield problem("its metadata has no usable `jwks_uri`", "set `jwks` to where its keys are")
        return
    if keys:
        yield ok(f"it serves {counted(len(keys), 'signing key')}")
    else:
        yield problem("it serves no public key that Sova can use", "have it sign with RSA, EC or Ed25519 keys")
    with await client.request("GET", URL(settings.jwks or settings.url), site.route, {}, redirects=0) as response:
        date = response.headers.get("Date", "")
    try:
        apart = abs(parsedate_to_datetime(date).timestamp() - time.time())
    except ValueError:
        return
    if apart > skew + 1:  # The header has whole seconds.
        text = f"its clock is {apart:.0f} s from this machine's, so fresh tokens may be refused"
        yield warning(text, "keep both clocks with NTP")


async def _peer(settings: PeerSettings, client: Client) -> Findings:
    page, _ = await fetch_page(client, URL(settings.url.rstrip("/")), route_to(settings), Ask(secrets.token_hex(8)))
    if settings.origin not in (None, page.origin):
        yield problem("it is not the node that `origin` names", f"if you expect that, set `origin` to {page.origin}")
    elif page.items or not page.ends:
        yield ok("it takes this node for a peer, and shares agents")
    else:
        yield warning("it shares no agent", "give some of its agents `visibility: federated`")


async def _broker(settings: MqttSettings) -> Findings:
    """Under an id of its own: with Sova's, the broker would throw out the node and forget its session."""
    broker = Broker(settings, f"sova-doctor-{secrets.token_hex(4)}", quiet=True)
    broker.start()
    try:
        await broker.reached()
    finally:
        await broker.close()
    yield ok("the broker takes Sova's login")


async def _bucket(settings: S3Settings, client: Client) -> Findings:
    from sova.exchange.files.s3 import Bucket

    match code := await Bucket(settings, client).look_for_nothing():
        case "NoSuchKey":
            yield ok("the bucket is there, and takes Sova's key")
        case "NoSuchBucket":
            yield problem("there is no such bucket", "create it, or correct `url`")
        case "AccessDenied":  # S3 says so of a missing file, to a key that may not list.
            yield warning("the key may not list the bucket", "see that it may get, put and delete objects there")
        case _:
            yield problem(f"the store answers with {code}", "check `url`, `region`, `access_key` and `secret_key`")


async def _collector(settings: TracingSettings) -> Findings:
    """It is sent a batch of no spans. The exporter gives its reasons only to the log."""
    from opentelemetry.sdk.trace.export import SpanExportResult

    from sova.telemetry.otlp import wire_to

    if settings.url:  # Without TLS, whose settings are the exporter's. It would spend all its time on retries.
        url = URL(settings.url)
        if (found := await connect(url.with_port(url.port).with_scheme("tcp"), None)).level != "ok":
            yield found
            return
    log, heard = logging.getLogger("opentelemetry.exporter"), BufferingHandler(100)
    try:
        wire = wire_to(settings)
    except ValueError as error:
        yield problem(f"tracing cannot start: {error}", "check the OTEL_* variables")
        return
    log.addHandler(heard)
    try:
        result = await asyncio.to_thread(wire.export, [])
    finally:
        log.removeHandler(heard)
        wire.shutdown()
    if result is SpanExportResult.SUCCESS:
        yield ok("the collector takes spans")
    else:
        said = "".join(f": {it.getMessage()}" for it in heard.buffer[-1:])
        remedy = "check `headers`, and that `protocol` fits the port: gRPC is usually on 4317 and HTTP on 4318"
        yield problem(f"the collector does not take spans{said}", remedy)
