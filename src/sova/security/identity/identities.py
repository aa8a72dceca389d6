from collections.abc import Mapping

from sova.security.callers import CallerSettings
from sova.security.identity.settings import IdentitySettings
from sova.security.plane import Plane


class Identities:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane

    async def configure(self, settings: IdentitySettings, callers: Mapping[str, CallerSettings]) -> None: ...

    async def close(self) -> None: ...
