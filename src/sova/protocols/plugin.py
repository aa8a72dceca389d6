"""What a protocol supplies. It overrides the side or sides that it has."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings
from sova.exchange.push import Notice
from sova.model.call import Webhook
from sova.model.description import Description
from sova.model.errors import NotFound
from sova.model.settings import BadSetting, Settings
from sova.model.task import Entry, Task
from sova.net.asgi import HttpRequest
from sova.protocols.site import Site
from sova.protocols.upstream import Reach
from sova.telemetry import Access


class Plugin:
    Options: ClassVar[type[Settings]] = Settings
    """What an agent's `options` may hold."""
    detection: ClassVar[int | None] = None
    """Its turn, lowest first, to be tried on a URL whose protocol is not given. None for never."""
    site: Site
    """Once it has been attached."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach

    @classmethod
    def check(cls, settings: AgentSettings) -> None:
        """Raises BadSetting for what an agent's settings hold and this protocol cannot honour."""

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        """See `Connect`."""
        raise BadSetting(("protocol",), "Sova serves this protocol, but cannot call an agent in it")

    def render(self, webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterable[Notice]:
        """The notices for a webhook whose format starts with this protocol's name and a slash."""
        return ()

    def attach(self, site: Site) -> None:
        """Comes before its first request. A command that only calls agents, such as the doctor, never attaches it."""
        self.site = site

    async def listen(self) -> None:
        """Opens any listeners of its own, if it was loaded when the node started."""

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        """Answers a request, errors included.

        With an `agent`, `path` is what follows `/agents/{agent}/{protocol}`. With none, it is the whole path.
        """
        raise NotFound("agents are not served in this protocol at this address")

    async def serve_socket(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        """As `serve`, for a WebSocket's handshake: `site.identify`, then `with websocket.accept(...)` until it closes.

        What it raises before accepting is answered in HTTP.
        """
        raise NotFound("no WebSocket is served at this address")

    async def drain(self) -> None:
        """Stops listening, ends streams that would never end, and returns when its calls in progress have ended."""

    async def close(self) -> None: ...
