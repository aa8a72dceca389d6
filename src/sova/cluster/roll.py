"""Who the members are, as each says of itself in its row. It goes with the row."""

import os
import socket
from importlib.metadata import version
from typing import Self

import msgspec
import sqlalchemy as sql

from sova.store.database import Database
from sova.store.nodes import NOW
from sova.store.schema import nodes

_MEMBERS = sql.select(
    nodes.c.id, nodes.c.about, nodes.c.joined_at, nodes.c.draining, (NOW - nodes.c.renewed_at).label("silent_for")
).order_by(nodes.c.joined_at)


class About(msgspec.Struct, frozen=True):
    host: str = ""
    pid: int = 0
    listen: str = ""
    version: str = ""
    admin_key_hash: bytes = b""

    @classmethod
    def this_process(cls, listen: str, admin_key_hash: bytes) -> Self:
        return cls(socket.gethostname(), os.getpid(), listen, version("sova-gateway"), admin_key_hash)


class Listed(msgspec.Struct, frozen=True):
    id: str
    about: About
    joined_at: float
    draining: bool
    silent_for: float


async def read_roll(database: Database) -> list[Listed]:
    rows = await database.read(lambda connection: connection.execute(_MEMBERS).all())
    return [Listed(it.id, msgspec.json.decode(it.about, type=About), *it[2:]) for it in rows]
