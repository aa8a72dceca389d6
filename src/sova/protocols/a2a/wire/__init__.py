"""A2A's objects, translated to and from Sova's. No I/O."""

from sova.model.errors import VersionNotSupported
from sova.protocols.a2a.wire.v01 import V01
from sova.protocols.a2a.wire.v03 import V03
from sova.protocols.a2a.wire.v03_proto import V03_PROTO
from sova.protocols.a2a.wire.v10 import V10, Dialect

__all__ = ["V01", "V03", "V03_PROTO", "V10", "Dialect", "dialect_of"]

_BY_VERSION = {"1.0": V10, "0.3": V03, "0.2": V03, "0.1": V01}


def dialect_of(version: str) -> Dialect:
    """Only the major and minor numbers count."""
    dialect = _BY_VERSION.get(version) or _BY_VERSION.get(".".join(version.strip().split(".")[:2]))
    if dialect is None:
        raise VersionNotSupported(f"A2A version {version[:20]!r} is not supported; use 1.0 or 0.3")
    return dialect
