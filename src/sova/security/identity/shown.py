"""What a request shows of its caller, on any protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from sova.model.call import Caller
from sova.net.coap.settings import OscoreSettings

K = TypeVar("K")
V = TypeVar("V")

MAX_REMEMBERED = 10_000


class Shown(ABC):
    """A key needs only the headers, so the rest is worked out when it is asked for."""

    headers: Mapping[str, str]
    """With lower-case names."""
    client: str
    port: int
    """The one that it reached."""
    method = "POST"
    old_http = False
    over_coap = False
    oscore: OscoreSettings | None = None
    """The context that protected it."""
    caller: Caller | None = None
    """Once it has been let in. What can be proved only once is not asked of it again."""
    signer: object = None
    """The key that signed it, if one did."""
    reauthorize: Callable[[Caller], None]
    """Once it has been let in. Raises if the caller has lost the right to what the request is about."""

    def vouched(self) -> Caller | None:
        """The caller that the transport itself has proved."""
        return None

    @abstractmethod
    def url(self) -> str:
        """Its public address. No client can choose the host, or a proof for another server would be good here."""

    def place(self) -> tuple[str, str] | None:
        """The node's base URL as a browser has it, and the request's path. None on protocols that have no cookies."""
        return None

    @abstractmethod
    async def body(self) -> bytes: ...

    @abstractmethod
    def certificate(self) -> bytes | None:
        """The client's, in DER."""

    @abstractmethod
    def chain(self) -> Sequence[bytes]:
        """All that the client sent with it, in PEM."""


def remember(cache: dict[K, V], key: K, value: V) -> V:
    """The policy knows a caller by its object, so each credential's is kept."""
    if len(cache) >= MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value
