from sova.security.plane import Plane
from sova.security.trust.settings import TrustSettings


class Trust:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane

    async def configure(self, settings: TrustSettings) -> None: ...

    async def close(self) -> None: ...
