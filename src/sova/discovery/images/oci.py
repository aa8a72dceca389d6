"""From an index to the labels and documents beneath it, wherever the blobs are kept. No file system is opened."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from sova import formats
from sova.discovery.images import labels
from sova.formats import a2a, ai_catalog, mcp
from sova.formats.parsing import parse
from sova.formats.reader import clipped
from sova.formats.writing import present
from sova.model.description import Description, Package
from sova.model.errors import InvalidParams

T = TypeVar("T")

DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
INDEXES = ("application/vnd.oci.image.index.v1+json", "application/vnd.docker.distribution.manifest.list.v2+json")
MANIFESTS = ("application/vnd.oci.image.manifest.v1+json", "application/vnd.docker.distribution.manifest.v2+json")
CONFIGS = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
TAG = f"{labels.OCI}ref.name"
MAX_MANIFESTS = 10_000
MAX_NESTING = ai_catalog.MAX_NESTING + 1
"""Of indexes. A layout has one of its own round all the others."""

_DOCUMENTS = (a2a.MEDIA_TYPE, mcp.CARD_MEDIA_TYPE, ai_catalog.MEDIA_TYPE)


class BadImage(InvalidParams): ...


class Platform(Struct):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


class Descriptor(Struct, rename="camel"):
    digest: str
    size: int
    media_type: str = ""
    artifact_type: str = ""
    annotations: dict[str, str] | None = None
    platform: Platform | None = None

    def __post_init__(self) -> None:
        if not DIGEST.fullmatch(self.digest):  # It becomes part of a path or a URL.
            raise ValueError("a digest is not sha256 or sha512")

    @property
    def tag(self) -> str:
        return (self.annotations or {}).get(TAG, "")

    @property
    def is_attestation(self) -> bool:
        return (self.annotations or {}).get("vnd.docker.reference.type") == "attestation-manifest"


class Manifest(Struct, rename="camel"):
    """Or an index, which has `manifests` in place of `config` and `layers`."""

    schema_version: int
    artifact_type: str = ""
    annotations: dict[str, str] | None = None
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None

    def __post_init__(self) -> None:
        if self.schema_version != 2:
            raise ValueError("only version 2 of the schema is read")


class _Run(Struct):
    labels: dict[str, str] | None = field(default=None, name="Labels")


class Config(Struct):
    config: _Run | None = None

    @property
    def labels(self) -> dict[str, str]:
        return (self.config and self.config.labels) or {}


class _Entry(Struct):
    name: str = ""
    description: str = ""


def decoded(data: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadImage(f"its {what} cannot be read: {clipped(str(error), 200)}") from None


def digest_of(data: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"


def verified(data: bytes, digest: str) -> bytes:
    if digest_of(data, digest.partition(":")[0]) != digest:
        raise BadImage(f"what it holds as {clipped(digest, 20)} does not have that digest")
    return data


def blob_path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


class Blobs:
    async def fetch(self, it: Descriptor) -> bytes:
        raise NotImplementedError

    def has(self, it: Descriptor) -> bool:
        """A saved image may list platforms that were never pulled."""
        return True

    async def read(self, it: Descriptor) -> bytes:
        if it.size > formats.MAX_BYTES:
            raise BadImage(f"{clipped(it.digest, 20)} is longer than {formats.MAX_BYTES >> 20} MiB")
        return verified(await self.fetch(it), it.digest)


class Walk:
    def __init__(self, blobs: Blobs, platform: str = "", package: Package | None = None) -> None:
        self._blobs, self._platform, self._package = blobs, platform, package
        self._visited: set[str] = set()

    async def described(self, root: bytes) -> AsyncGenerator[Description, None]:
        """One that cannot be read does not hide the others: its error is raised after them."""
        waiting: list[tuple[Descriptor | None, int, bool]] = [(None, 0, False)]
        problem = None
        for pointer, depth, listed in waiting:
            try:
                manifest = decoded(await self._blobs.read(pointer) if pointer else root, Manifest, "manifest")
                if manifest.manifests is None:
                    for it in await self._of_manifest(manifest, pointer, listed):
                        yield it
                else:
                    lists = listed or manifest.artifact_type == ai_catalog.MEDIA_TYPE
                    waiting += [(it, depth + 1, lists) for it in self._beneath(manifest.manifests, depth)]
            except InvalidParams as error:
                problem = problem or error
        if problem:
            raise problem

    def _beneath(self, listed: list[Descriptor], depth: int) -> list[Descriptor]:
        listed = [it for it in listed if it.media_type in INDEXES + MANIFESTS and not it.is_attestation]
        builds = [it for it in listed if it.platform and not it.tag]
        chosen = [it for it in listed if it.tag or not it.platform] + ([self._one_of(builds)] if builds else [])
        new = {it.digest: it for it in chosen if it.digest not in self._visited}
        if depth >= MAX_NESTING or len(self._visited) + len(new) > MAX_MANIFESTS:
            raise BadImage(f"it has more than {MAX_MANIFESTS:,} manifests, or indexes over {MAX_NESTING} deep")
        self._visited.update(new)
        return list(new.values())

    def _one_of(self, builds: list[Descriptor]) -> Descriptor:
        """The builds of one image are one agent."""
        builds = [it for it in builds if self._blobs.has(it)] or builds
        wanted = f"{self._platform or 'linux/amd64'}/"
        if found := next((it for it in builds if f"{it.platform}/".startswith(wanted)), None):
            return found
        if self._platform:
            known = clipped(", ".join(str(it.platform) for it in builds), 200)
            raise BadImage(f"it has no build for {self._platform}; set `platform` to one of {known}")
        return builds[0]

    async def _of_manifest(self, manifest: Manifest, pointer: Descriptor | None, listed: bool) -> list[Description]:
        if (config := manifest.config) is None:
            raise BadImage("its manifest has no config")
        notes = ((pointer and pointer.annotations) or {}) | (manifest.annotations or {})
        kind = manifest.artifact_type or (pointer and pointer.artifact_type) or config.media_type
        if kind in CONFIGS:
            given = decoded(await self._blobs.read(config), Config, "config").labels
            return await asyncio.to_thread(labels.read, notes | given, self._package)
        if not manifest.layers or not (kind in _DOCUMENTS or (listed and kind.endswith(("json", "yaml")))):
            return []
        document = await self._blobs.read(manifest.layers[0])
        if not (identifier := notes.get("ai-catalog.identifier")):
            return await asyncio.to_thread(formats.read, document)
        about = decoded(await self._blobs.read(config), _Entry, "config")
        told = {"displayName": notes.get("ai-catalog.displayName") or about.name, "description": about.description}
        entry = {"identifier": identifier, "type": kind} | present(told)
        return await asyncio.to_thread(lambda: formats.read_value({"entries": [entry | {"data": parse(document)}]}))
