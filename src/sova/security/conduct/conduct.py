from sova.security.conduct.settings import ConductSettings
from sova.security.plane import Plane


class Conduct:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane

    async def configure(self, settings: ConductSettings) -> None: ...

    async def close(self) -> None: ...
