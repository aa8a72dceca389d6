from collections.abc import Mapping

from sova.discovery.federation.settings import PeerSettings
from sova.discovery.window import Window


class Federation:
    def __init__(self, window: Window) -> None:
        self._window = window

    async def configure(self, given: Mapping[str, PeerSettings]) -> None: ...

    async def close(self) -> None: ...
