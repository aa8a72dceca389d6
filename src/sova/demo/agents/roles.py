"""A client for the applications, which notes who served each call and how long that took."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

import sova


@dataclass
class Hop:
    role: str
    member: str
    seconds: float


class Roles(sova.AsyncClient):
    def __init__(self) -> None:
        super().__init__()
        self.hops: list[Hop] = []

    async def ask(self, role: str, message: object = None, **options: Any) -> sova.Result:
        began = perf_counter()
        try:
            result = await self.call(role, message, **options)
        except sova.SovaError as error:
            raise sova.Fail(f"{role}: {error}") from None
        member = (result.task.metadata or {}).get("sova.member", "")
        self.hops.append(Hop(role, member, round(perf_counter() - began, 5)))
        return result
