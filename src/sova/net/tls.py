"""TLS toward callers and toward agents."""

import ssl
from pathlib import Path
from typing import Any, Self

from sova.model.settings import Settings


class PemFile(str):
    """A path, with what the file held when the settings were read, so that a reload sees a new certificate."""

    content: bytes

    @classmethod
    def parse(cls, value: Any) -> Self:
        file = cls(Path(str(value)).expanduser())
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


def _context(purpose: ssl.Purpose, ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")  # An encrypted key must fail, not prompt.
    except OSError as error:
        raise ValueError(f"expected PEM files and an unencrypted key that fits its certificate: {error}") from None
    return context
