from sova.security.guards.settings import GuardsSettings
from sova.security.plane import Plane


class Guards:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane

    async def configure(self, settings: GuardsSettings) -> None: ...

    async def close(self) -> None: ...
