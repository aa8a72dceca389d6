"""The listener's settings, and those of an OSCORE security context."""

import hashlib
from importlib.util import find_spec
from typing import Any, Self

from sova.model.json import MAX_REQUEST_BYTES
from sova.model.settings import BadSetting, Settings
from sova.net.address import Address
from sova.net.egress import Block

PORT = 5683
MIN_SECRET = 16
MAX_ID = 7
"""Bytes: the nonce of AES-CCM-16-64-128, less six (RFC 8613, 3.3)."""


def require_extra() -> None:
    if not all(map(find_spec, ("aiocoap", "cbor2", "filelock"))):
        raise BadSetting((), "CoAP needs an extra: in Sova's folder, pip install '.[coap]'")


class Hex(bytes):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls(bytes.fromhex(value))
        except (TypeError, ValueError):
            raise ValueError('expected pairs of hexadecimal digits, in quotes, like "0a1b"') from None


class OscoreSettings(Settings, frozen=True, kw_only=True):
    """With RFC 8613's defaults: AES-CCM-16-64-128, HKDF SHA-256, and no ID Context."""

    secret: Hex
    """The Master Secret in hex, of 16 bytes or more. `sova oscore` makes one."""
    salt: Hex = Hex()
    """The Master Salt in hex."""
    client_id: Hex | None = None
    """The Sender ID in hex of the side that makes requests. By default a caller's is the first 4 bytes of the SHA-256
    of its name, and Sova's is 01."""
    server_id: Hex = Hex()
    """The Sender ID in hex of the side that answers."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"secret": value} if isinstance(value, str) else value

    def __post_init__(self) -> None:
        if len(self.secret) < MIN_SECRET:
            raise BadSetting(("secret",), f"expected {MIN_SECRET} bytes or more; `openssl rand -hex 16` makes one")
        for name in ("client_id", "server_id"):
            if len(getattr(self, name) or b"") > MAX_ID:
                raise BadSetting((name,), f"expected {MAX_ID} bytes at most")
        if self.own_id == self.server_id:
            raise BadSetting(("server_id",), "the two sides need different ids; change this or `client_id`")

    @property
    def own_id(self) -> bytes:
        """Sova's, when it is the client."""
        return b"\x01" if self.client_id is None else self.client_id

    def id_of(self, caller: str) -> bytes:
        return hashlib.sha256(caller.encode()).digest()[:4] if self.client_id is None else bytes(self.client_id)


class CoapSettings(Settings, frozen=True, kw_only=True):
    listen: Address = Address("127.0.0.1", PORT)
    """The UDP address on which Sova serves CoAP. A change needs a restart."""
    public: Address | None = None
    """The host and port that descriptions give, if callers do not reach Sova at `listen`."""
    unprotected: str = ""
    """The caller that a request without OSCORE is taken for. By default, those are refused."""
    verified: tuple[Block, ...] = (Block.parse("127.0.0.0/8"), Block.parse("::1"))
    """Sources that cannot be forged, so that an unprotected request from one need not prove its address."""
    max_body: int = 1024 * 1024
    """The most bytes in a request, up to 16 MiB."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"listen": value} if isinstance(value, str | int) else value

    def __post_init__(self) -> None:
        require_extra()
        if not 1024 <= self.max_body <= MAX_REQUEST_BYTES:
            raise BadSetting(("max_body",), f"expected a number of bytes from 1024 to {MAX_REQUEST_BYTES}")
