"""TLS toward callers and toward agents."""

import functools
import os
import ssl
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from sova.model.paths import located
from sova.model.settings import Settings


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


class ServerTls(Settings, frozen=True, kw_only=True):
    cert: PemFile
    key: PemFile
    client_ca: PemFile | None = None
    """If set, every client must show a certificate that this authority signed."""

    def __post_init__(self) -> None:
        self.context()

    def context(self) -> ssl.SSLContext:
        context = _context(ssl.Purpose.CLIENT_AUTH, self.client_ca, self.cert, self.key)
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def certificate(self) -> bytes:
        """The listener's own, without the rest of its chain or a key that shares its file."""
        return x509.load_pem_x509_certificates(self.cert.content)[0].public_bytes(Encoding.PEM)


class ClientTls(Settings, frozen=True, kw_only=True):
    ca: PemFile | None = None
    """Trusted in place of the system's authorities."""
    cert: PemFile | None = None
    key: PemFile | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("give both `cert` and `key`, or neither")
        self.context()

    def context(self) -> ssl.SSLContext:
        return _context(ssl.Purpose.SERVER_AUTH, self.ca, self.cert, self.key)


class PinnedTls(ClientTls, frozen=True, kw_only=True):
    """Trusts the one server whose own certificate is `ca`, under whatever name it is reached."""

    def context(self) -> ssl.SSLContext:
        context = _context.__wrapped__(ssl.Purpose.SERVER_AUTH, self.ca, self.cert, self.key)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


@functools.cache
def _context(purpose: ssl.Purpose, ca: PemFile | None, cert: PemFile | None, key: PemFile | None) -> ssl.SSLContext:
    """Made once, when the settings are read, so that it does not matter what becomes of the files."""
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")  # An encrypted key must fail, not prompt.
    except OSError as error:
        raise ValueError(f"expected PEM files and an unencrypted key that fits its certificate: {error}") from None
    return context
