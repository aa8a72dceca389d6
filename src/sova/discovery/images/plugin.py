"""The mechanisms. Every survey loads them, so the unpackers are imported only when there is a file to read."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from sova.discovery.crawler import Crawler
from sova.discovery.images import labels, oci
from sova.discovery.images.layout import INDEX, Layout
from sova.discovery.images.registry import Reference, Registry
from sova.discovery.images.settings import ImageOptions
from sova.discovery.mechanism import Mechanism, Sighting
from sova.discovery.target import Target
from sova.model.description import Description, Package
from sova.model.errors import NotFound


def _offline(about: Description, where: str, proofs: frozenset[str] = frozenset()) -> Sighting:
    """Code that is not running has no endpoint at localhost, and two images that both say so are not one agent."""
    if inside := [it for it in about.interfaces if labels.is_inside(it.url)]:
        about.interfaces = [it for it in about.interfaces if it not in inside] or ()
        about.oddities = [
            *about.oddities,
            "an endpoint on localhost was left out: it is there only once the agent runs",
        ]
    return Sighting(about, where, proofs)


class Image(Mechanism):
    Finding = ImageOptions

    def applies(self, target: Target) -> bool:
        if target.kind != "file":
            return target.kind == "image"
        from sova.discovery.images.archive import is_archive

        try:
            if not (path := Path(target.text)).is_file():
                return (path / "oci-layout").exists()
            with path.open("rb") as file:
                return is_archive(file.read(512))
        except OSError:
            return True  # So that it says why.

    async def find(self, target: Target, crawler: Crawler, options: ImageOptions) -> AsyncGenerator[Sighting, None]:
        if target.kind == "file":
            async for it in _in_file(Path(target.text), options.platform):
                yield _offline(it, target.text)
        elif target.kind == "image":
            image = Reference.parse(target.text)
            registry = Registry(image, crawler, options)
            root = await registry.root()
            # A tag's digest comes from the registry too, so it proves nothing about who made the image.
            proofs = frozenset(it for it, holds in (("tls", registry.is_secure), ("digest", image.digest)) if holds)
            async for it in oci.Walk(registry, options.platform, Package("oci", target.text)).described(root):
                yield _offline(it, target.text, proofs)
        else:
            raise NotFound("this mechanism reads an image in a registry, an OCI layout or an archive")


async def _in_file(path: Path, platform: str) -> AsyncGenerator[Description, None]:
    from sova.discovery.images.archive import SAVED, Archive

    blobs: Layout | Archive = Layout(path)
    if await asyncio.to_thread(path.is_file):
        stop = threading.Event()
        try:
            blobs = archive = await asyncio.to_thread(Archive, path, stop)
        finally:
            stop.set()
        if INDEX not in archive.files and SAVED in archive.files:
            for it in await asyncio.to_thread(lambda: [*map(labels.read, archive.saved_labels())]):
                for about in it:
                    yield about
            return
    async for about in oci.Walk(blobs, platform).described(await asyncio.to_thread(blobs.file, INDEX)):
        yield about


class Wheel(Mechanism):
    def applies(self, target: Target) -> bool:
        return target.kind == "file" and target.text.endswith(".whl")

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting, None]:
        from sova.discovery.images import wheel

        if target.kind != "file":
            raise NotFound("this mechanism reads a .whl file")
        for it in await asyncio.to_thread(wheel.read, Path(target.text)):
            yield _offline(it, target.text)
