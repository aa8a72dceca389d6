"""Who is in the cluster, for operators, and whether they have one config."""

import hmac
import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version

import msgspec

from sova.cluster.cluster import Cluster
from sova.model.errors import StoreUnavailable
from sova.model.json import Object
from sova.store.nodes import Nodes, Presence

log = logging.getLogger(__name__)

SHARED = "census"
_encode_settings = msgspec.json.Encoder(enc_hook=str, order="deterministic").encode


def digest_of(settings: object, key: bytes) -> str:
    """Keyed, since settings hold credentials."""
    return hmac.digest(key, _encode_settings(settings), "sha256")[:8].hex()


class _About(msgspec.Struct):
    host: str = ""
    pid: int = 0
    listen: str = ""
    version: str = ""
    config: dict[str, str] = {}
    """A digest of each section."""


class Census:
    def __init__(self, cluster: Cluster, nodes: Nodes, key: bytes, listen: str) -> None:
        self.differing: dict[str, list[str]] = {}
        """For each node whose config is not this one's, the sections."""
        self._cluster, self._nodes, self._key, self._listen = cluster, nodes, key, listen
        self._started_at = time.time()
        self._digests: dict[str, str] = {}
        cluster.on_members(self._compare)
        cluster.share(SHARED, self._compare)

    async def configure(self, sections: Callable[[], Mapping[str, object]]) -> None:
        """`sections` gives those on which nodes should agree."""
        if self._cluster.shared:
            self._digests = {name: digest_of(it, self._key) for name, it in sections().items()}
            await self._cluster.describe(self._about())
            await self._cluster.changed(SHARED)
            with suppress(StoreUnavailable):
                await self._compare()

    def _about(self) -> str:
        about = _About(socket.gethostname(), os.getpid(), self._listen, version("sova-gateway"), self._digests)
        return msgspec.json.encode(about).decode()

    async def nodes(self) -> list[Object]:
        """Oldest first."""
        if not self._cluster.shared:
            return [self._shown(Presence(self._cluster.id, self._started_at, 0.0, False, self._about()))]
        return list(map(self._shown, await self._nodes.present()))

    def _shown(self, node: Presence) -> Object:
        about = msgspec.json.decode(node.about, type=_About)
        state = "draining" if node.draining else "serving" if about.version else "starting"
        return {
            "id": node.id,
            "self": node.id == self._cluster.id,
            "state": "silent" if node.silent_for > self._cluster.timing.acting else state,
            "host": about.host,
            "pid": about.pid,
            "listen": about.listen,
            "version": about.version,
            "joined_at": node.joined_at,
            "config_differs": [name for name, it in about.config.items() if self._digests.get(name, it) != it],
        }

    async def _compare(self) -> None:
        others = [it for it in await self.nodes() if it["config_differs"] and not it["self"]]
        for node in others:
            if self.differing.get(node["id"]) != node["config_differs"]:
                text = "node %s on %s has another config, in %s; a call may be treated differently there"
                log.warning(text, node["id"], node["host"], ", ".join(node["config_differs"]))
        self.differing = {it["id"]: it["config_differs"] for it in others}
