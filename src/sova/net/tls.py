"""TLS toward callers and toward agents."""

import functools
import logging
import os
import re
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from sova.model.paths import located
from sova.model.settings import BadSetting, Settings

log = logging.getLogger(__name__)

TRUST_DOMAIN = re.compile(r"[a-z0-9._-]{1,255}")
RENEWAL_CHECK = 1.0
"""Seconds between looks at the listener's files."""
_SOURCE = b"Renewed in: "


class PemFile(str):
    """A path, with what the file held when the settings were read, so that a reload sees a new certificate."""

    content: bytes

    @classmethod
    def parse(cls, value: Any) -> Self:
        if "-----" in str(value) or not str(value).isprintable():
            raise ValueError("expected the path of a PEM file, not what it holds")
        file = cls(located(os.path.expanduser(str(value))))  # noqa: PTH111 - Path's raises for an unknown user
        try:
            file.content = Path(file).read_bytes()
        except OSError as error:
            raise ValueError(f"cannot read {file}: {error.strerror}") from None
        return file

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PemFile) and self.content == other.content

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.content)


class ServerTls(Settings, frozen=True, kw_only=True, dict=True, eq=False):
    """Two are equal if they name the same files, since what those hold is followed without a reload."""

    cert: PemFile
    """The listener's certificate, followed by its chain. A renewed file is picked up with no reload."""
    key: PemFile
    """Its private key, unencrypted."""
    client_ca: PemFile | None = None
    """If set, every client must show a certificate: one that this authority signed, or a workload's."""
    trust_domains: dict[str, PemFile] = {}
    """For each SPIFFE trust domain, the file with the authorities that vouch for its workloads."""

    def __post_init__(self) -> None:
        for domain, file in self.trust_domains.items():
            if not TRUST_DOMAIN.fullmatch(domain):
                raise BadSetting(("trust_domains", domain), "expected a name in lower case, like example.org")
            if b"-----BEGIN CERTIFICATE-----" not in file.content:
                raise BadSetting(("trust_domains", domain), "expected a PEM file with its authority's certificates")
        _ = self.context

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ServerTls) and self.paths == other.paths

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def paths(self) -> dict[str, Any]:
        files = {"cert": self.cert, "key": self.key, "client_ca": self.client_ca}
        domains = {name: str(it) for name, it in self.trust_domains.items()}
        return {name: it and str(it) for name, it in files.items()} | {"trust_domains": domains}

    @property
    def authorities(self) -> list[PemFile]:
        """Of clients."""
        return list(filter(None, (self.client_ca, *self.trust_domains.values())))

    @functools.cached_property
    def context(self) -> ssl.SSLContext:
        context = _context.__wrapped__(ssl.Purpose.CLIENT_AUTH, None, self.cert, self.key, *self.authorities)
        if self.authorities:
            context.verify_mode = ssl.CERT_REQUIRED if self.client_ca else ssl.CERT_OPTIONAL
        if self.trust_domains:  # A resumed session has forgotten the client's chain.
            context.num_tickets = 0
            context.options |= ssl.OP_NO_TICKET
        return context

    @functools.cached_property
    def renewals(self) -> "Renewals":
        return Renewals(self)

    def certificate(self) -> bytes:
        """The listener's own, after a line that says where its successors will be."""
        return _SOURCE + os.fsencode(self.cert) + b"\n" + _leaf(self.cert.content)


class Renewals:
    """The listener's files as they are now. A set that does not fit, as in the middle of a renewal, is passed over."""

    def __init__(self, tls: ServerTls) -> None:
        self._tls, self._look_at, self._problem = tls, 0.0, ""

    def current(self) -> ServerTls:
        """The same object until a file changes."""
        if (now := time.monotonic()) >= self._look_at:
            self._look_at, tls = now + RENEWAL_CHECK, self._tls
            try:
                if any(Path(it).read_bytes() != it.content for it in (tls.cert, tls.key, *tls.authorities)):
                    self._tls, self._problem = ServerTls.read(tls.paths), ""
                    log.info("the listener's certificates were renewed")
            except (OSError, BadSetting) as error:
                if self._problem != str(error):
                    log.warning("the listener keeps its earlier certificates: %s", error)
                self._problem = str(error)
        return self._tls


def _leaf(content: bytes) -> bytes:
    """Without the rest of its chain, or a key that shares its file."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    return x509.load_pem_x509_certificates(content)[0].public_bytes(Encoding.PEM)


class ClientTls(Settings, frozen=True, kw_only=True):
    ca: PemFile | None = None
    """The authorities to trust, in place of the system's."""
    cert: PemFile | None = None
    """The certificate that Sova shows, for mutual TLS."""
    key: PemFile | None = None
    """Its private key, unencrypted."""

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("give both `cert` and `key`, or neither")
        self.context()

    def context(self) -> ssl.SSLContext:
        return _context(ssl.Purpose.SERVER_AUTH, self.ca, self.cert, self.key)


class PinnedTls(ClientTls, frozen=True, kw_only=True):
    """Trusts the one server whose own certificate is `ca`, or has replaced it, under whatever name it is reached."""

    def context(self) -> ssl.SSLContext:
        context = _context.__wrapped__(ssl.Purpose.SERVER_AUTH, self.ca, self.cert, self.key)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.ca and self.ca.content.startswith(_SOURCE):
            source = os.fsdecode(self.ca.content.removeprefix(_SOURCE).partition(b"\n")[0])
            with suppress(OSError, ValueError):  # The listener then keeps the one that it has.
                context.load_verify_locations(cadata=_leaf(Path(source).read_bytes()).decode())
        return context


@functools.cache
def _context(
    purpose: ssl.Purpose, ca: PemFile | None, cert: PemFile | None, key: PemFile | None, *more_cas: PemFile
) -> ssl.SSLContext:
    """Made once, when the settings are read, so that it does not matter what becomes of the files."""
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        for file in more_cas:
            context.load_verify_locations(file)
        if cert:
            context.load_cert_chain(cert, key, password="")  # An encrypted key must fail, not prompt.
    except OSError as error:
        raise ValueError(f"expected PEM files and an unencrypted key that fits its certificate: {error}") from None
    return context
