"""An OCI image layout on disk: reading it, and labelling an image in it."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from sova import formats
from sova.discovery.images import labels, oci
from sova.discovery.images.oci import BadImage, Descriptor, Manifest
from sova.formats.reader import clipped
from sova.model import json
from sova.model.json import Object

INDEX = "index.json"


class Layout(oci.Blobs):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def file(self, name: str) -> bytes:
        path = self._folder / name
        try:
            if not path.is_file():  # Opening a pipe would wait for ever.
                raise BadImage(f"it is not a whole OCI layout: it has no file {name}")
            with path.open("rb") as file:
                data = file.read(formats.MAX_BYTES + 1)
        except OSError as error:
            raise BadImage(f"its {name} cannot be read: {error.strerror}") from None
        if len(data) > formats.MAX_BYTES:
            raise BadImage(f"its {name} is longer than {formats.MAX_BYTES >> 20} MiB")
        return data

    def has(self, it: Descriptor) -> bool:
        return os.path.lexists(self._folder / oci.blob_path(it.digest))

    async def fetch(self, it: Descriptor) -> bytes:
        return await asyncio.to_thread(self.file, oci.blob_path(it.digest))

    def put(self, name: str, data: bytes) -> None:
        """All of it or none."""
        path = self._folder / name
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            path.parent.mkdir(exist_ok=True)
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise BadImage(f"its {name} cannot be written: {error.strerror}") from None


class Labelling:
    """Gives an image new configs and manifests. Its layers stay, and so does whatever Sova has no name for."""

    def __init__(self, layout: Layout, given: labels.Labels) -> None:
        self._layout, self._given = layout, given
        self._blobs: dict[str, bytes] = {}
        self._count = 0
        self.dropped = 0
        """Attestations, which vouched for the old digests."""

    def apply(self, tag: str) -> str:
        """Returns the image's new digest. The index is written last, so a failure leaves the image as it was."""
        data = self._layout.file(INDEX)
        listed = oci.decoded(data, Manifest, INDEX).manifests or []
        chosen = [place for place, it in enumerate(listed) if not tag or it.tag == tag]
        if len(chosen) != 1:
            tags = clipped(", ".join(it.tag for it in listed if it.tag), 200)
            problem = "several such images" if chosen else "no such image"
            raise BadImage(f"it holds {problem}" + (f"; give --tag, with one of {tags}" if tags else ""))
        index = json.decode(data)
        pointer = index["manifests"][chosen[0]]
        self._relabel(listed[chosen[0]], pointer, 1)
        for digest, blob in self._blobs.items():
            self._layout.put(oci.blob_path(digest), blob)
        self._layout.put(INDEX, json.encode(index))
        return str(pointer["digest"])

    def _relabel(self, it: Descriptor, pointer: Object, depth: int) -> None:
        self._count += 1
        if depth > oci.MAX_NESTING or self._count > oci.MAX_MANIFESTS:
            raise BadImage(f"it has more than {oci.MAX_MANIFESTS:,} manifests, or indexes over {oci.MAX_NESTING} deep")
        data = self._read(it)
        manifest, value = oci.decoded(data, Manifest, "manifest"), json.decode(data)
        if manifest.manifests:
            kept = [
                pair for pair in zip(manifest.manifests, value["manifests"], strict=True) if not pair[0].is_attestation
            ]
            self.dropped += len(manifest.manifests) - len(kept)
            value["manifests"] = [written for _, written in kept]
            for child, written in kept:
                self._relabel(child, written, depth + 1)
        elif manifest.config and manifest.config.media_type in oci.CONFIGS:
            self._point(value["config"], self._labelled(self._read(manifest.config)))
        else:
            raise BadImage("it holds an artifact, and only an image has labels")
        self._point(pointer, value)

    def _labelled(self, data: bytes) -> Object:
        """What an earlier description put there goes with it."""
        held, config = oci.decoded(data, oci.Config, "config").labels, json.decode(data)
        with suppress(formats.Unusable):
            earlier = labels.written(formats.read(held.get(labels.DESCRIPTION, "").encode())[0])
            held = {key: it for key, it in held.items() if earlier.get(key) != it}
        labelled = dict(sorted({**held, **self._given}.items()))
        return {**config, "config": (config.get("config") or {}) | {"Labels": labelled}}

    def _read(self, it: Descriptor) -> bytes:
        return oci.verified(self._layout.file(oci.blob_path(it.digest)), it.digest)

    def _point(self, pointer: Object, value: Object) -> None:
        data = json.encode(value)
        if len(data) > formats.MAX_BYTES:
            raise BadImage(f"its config would be longer than {formats.MAX_BYTES >> 20} MiB; shorten the description")
        self._blobs[digest := oci.digest_of(data)] = data
        pointer.update(digest=digest, size=len(data))
        for copy in ("data", "urls"):
            pointer.pop(copy, None)
