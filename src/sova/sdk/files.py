"""Uploads and downloads, a block at a time."""

import asyncio
import io
import mimetypes
import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias
from urllib.parse import unquote

from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import InvalidParams, OutcomeUnknown, SovaError, Unavailable
from sova.model.files import ANY_BYTES, BLOCK, LINK, Upload
from sova.model.json import Object
from sova.protocols.python.values import File
from sova.sdk.client import RECONNECT, Sova, read_whole
from sova.sdk.messages import Pending

Source: TypeAlias = File | bytes | str | os.PathLike[str]
FileRef: TypeAlias = Part | str
"""A part that links to a file, the link, or the file's id."""

_PAUSE = 0.25


async def attach(sova: Sova, message: Message) -> None:
    message.parts = [await upload(sova, it.source) if isinstance(it, Pending) else it for it in message.parts]


async def upload(sova: Sova, source: Source, *, name: str = "", media_type: str = "") -> Part:
    given = File(source) if isinstance(source, bytes) else source if isinstance(source, File) else Path(source)
    name = name or os.fsencode(given.name).decode(errors="replace")
    media_type = media_type or (given.media_type if isinstance(given, File) else "") or _guessed_type(name)
    if not (media_type.isascii() and media_type.isprintable()):
        raise InvalidParams("a media type is one line of ASCII, such as image/png")
    with _failing(f"read {name}"), _opened(given) as file:
        size = file.seek(0, os.SEEK_END)
        body, headers = Upload(partial(_blocks, file, size), size), {"Content-Type": media_type}
        async with sova.exchange("POST", "files", headers=headers, body=body, query={"name": name}) as response:
            kept = json.decode(await read_whole(response))
    return Part(url=kept["url"], filename=name, media_type=media_type)


def _guessed_type(name: str) -> str:
    """`scan.tar.gz` is no tar file until it has been unpacked."""
    media_type, coding = mimetypes.guess_type(name)
    return ANY_BYTES if coding or not media_type else media_type


def _opened(given: File | Path) -> BinaryIO:
    return io.BytesIO(given.content) if isinstance(given, File) else given.open("rb")


async def _blocks(file: BinaryIO, size: int) -> AsyncIterator[bytes]:
    file.seek(0)
    while size:
        try:
            block = await asyncio.to_thread(file.read, min(BLOCK, size))
        except OSError as error:  # As it is, it would be taken for trouble with the connection.
            raise SovaError(f"cannot read the file: {error.strerror}") from None
        if not block:
            raise SovaError("the file grew shorter while it was being sent")
        size -= len(block)
        yield block


async def download(sova: Sova, file: FileRef, folder: str | os.PathLike[str] = ".") -> Path:
    """It has its name only once it is whole, and never overwrites. A download that breaks off is taken up again."""
    file_id, draft = id_of(file), Path(folder) / f".sova-{secrets.token_hex(8)}"
    with _failing(f"save the file in {folder}"):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as out:
                name, media_type = await _receive(sova, file_id, _token_in(file), out)
            return draft.replace(File(b"", (isinstance(file, Part) and file.filename) or name, media_type).save(folder))
        finally:
            draft.unlink(missing_ok=True)


async def _receive(sova: Sova, file_id: str, token: Mapping[str, str], out: BinaryIO) -> tuple[str, str]:
    """Its name and type. A file never changes, so a range needs no validator."""
    give_up_at = None
    while True:
        try:
            headers = {"Range": f"bytes={out.tell() - 1}-"} if out.tell() else {}  # A range must not be empty.
            async with sova.exchange("GET", "files", file_id, headers=headers, query=token) as response:
                out.seek(out.tell() - 1 if response.status == 206 else 0)
                while chunk := await response.chunk():
                    await asyncio.to_thread(out.write, chunk)
                    give_up_at = None
                named = re.search(r"filename\*=UTF-8''(\S+)", response.headers.get("Content-Disposition", ""))
                return unquote(named[1]) if named else "", response.headers.get("Content-Type", "")
        except (OutcomeUnknown, Unavailable):
            give_up_at = give_up_at or time.monotonic() + RECONNECT
            if not out.tell() or time.monotonic() > give_up_at:
                raise
            await asyncio.sleep(_PAUSE)


async def remove(sova: Sova, file: FileRef) -> None:
    async with sova.exchange("DELETE", "files", id_of(file)):
        pass


async def listing(sova: Sova) -> Object:
    """All of the caller's uploads, with its use of its quota."""
    files: list[Object] = []
    cursor = ""
    while True:
        async with sova.exchange("GET", "files", query={"cursor": cursor}) as response:
            page = json.decode(await read_whole(response))
        files += page["files"]
        if not (cursor := page.pop("cursor")):
            return {**page, "files": files}


def id_of(file: FileRef) -> str:
    """Only the id is used, so a link never takes the key to another host."""
    text = (file.url or "") if isinstance(file, Part) else file
    if match := LINK.fullmatch(text):
        return match["id"]
    if re.fullmatch("[0-9a-f]{40}", text):
        return text
    raise InvalidParams("that is no link to a file in Sova, nor the id of one")


def _token_in(file: FileRef) -> Mapping[str, str]:
    """That with which an agent was sent the link, since the file is not its own."""
    match = LINK.fullmatch((file.url or "") if isinstance(file, Part) else file)
    return {"token": match["token"]} if match and match["token"] else {}


@contextmanager
def _failing(to: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SovaError(f"cannot {to}: {error.strerror or error}") from None
