from collections.abc import Mapping

from sova.discovery.window import Window
from sova.model.settings import Settings


class SourceSettings(Settings, frozen=True, kw_only=True): ...


class Sources:
    def __init__(self, window: Window) -> None:
        self._window = window

    async def configure(self, given: Mapping[str, SourceSettings]) -> None: ...

    async def close(self) -> None: ...
