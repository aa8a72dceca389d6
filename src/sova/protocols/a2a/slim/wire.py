"""Addresses, service names and errors in SLIMRPC. No I/O.

The binding's specification and `slima2a` differ on the card and on the service's name, so Sova takes both.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from sova.formats.a2a import SLIMRPC
from sova.model.description import SLIM, Interface
from sova.model.errors import SovaError, TooLarge
from sova.net.address import Address
from sova.protocols.a2a.wire import V03_PROTO, V10, Dialect, dialect_of
from sova.protocols.a2a.wire.protobuf import METHODS, Method
from sova.protocols.slim import SlimName

USUAL_PORT = 46357
MAX_MESSAGE = 3 << 20
"""A node drops the link of whoever sends it more than 4 MiB, and MLS pads what it encrypts."""
LINK_ABOVE = 2 << 20
"""A larger file in an answer becomes a link."""
SERVICE, SHARED_SERVICE = "lf.a2a.v1.A2AService", "a2a.v1.A2AService"
"""The second is A2A 0.3 to `slima2a`, and any version to the specification."""
SERVICES = ((SERVICE, V10), (SHARED_SERVICE, V10), (SHARED_SERVICE, V03_PROTO))


class Place(NamedTuple):
    node: Address | None
    name: SlimName

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError."""
        scheme, _, rest = url.partition("://")
        if scheme.lower() != "slim" or rest.count("/") not in (2, 3) or rest[0] in ":/":
            raise ValueError("expected slim://org/namespace/app, or slim://host:port/org/namespace/app")
        if rest.count("/") == 2:
            return cls(None, SlimName.parse(rest))
        node, _, name = rest.partition("/")
        return cls(Address.parse(node if re.search(r":\d+$", node) else f"{node}:{USUAL_PORT}"), SlimName.parse(name))


def interfaces(name: SlimName, tenant: str = "") -> list[Interface]:
    return [
        Interface(str(name), "a2a", SLIMRPC, "1.0", tenant),
        Interface(f"slim://{name}", "a2a", SLIM, "1.0", tenant),
    ]


def routes() -> dict[tuple[str, str], dict[Dialect, Method]]:
    """By service and method name, with the dialect to assume last."""
    found: dict[tuple[str, str], dict[Dialect, Method]] = {}
    for service, dialect in SERVICES:
        for operation, method in METHODS[dialect].items():
            found.setdefault((service, dialect.methods[operation]), {})[dialect] = method
    return found


def method_meant(choices: Mapping[Dialect, Method], headers: Mapping[str, str]) -> Method:
    version = headers.get("a2a-version")
    return (choices.get(dialect_of(version)) if version else None) or [*choices.values()][-1]


def fitting(data: bytes, what: str) -> bytes:
    if len(data) > MAX_MESSAGE:
        raise TooLarge(
            f"{what} is larger than the {MAX_MESSAGE >> 20} MiB that SLIM carries; use HTTP, or a file's URL"
        )
    return data


def write_error(error: SovaError) -> str:
    """Only a code and this text are sure to reach the caller, so the text names the error and its task."""
    name = error.reason.removesuffix("_ERROR").title().replace("_", "")
    task = f" (task {error.task_id})" if error.task_id and error.task_id not in str(error) else ""
    return f"{name}Error: {error}{task}"
