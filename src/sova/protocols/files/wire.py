"""The headers of a download, after RFC 9110. No I/O."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import quote

from sova.model.files import ANY_BYTES
from sova.model.json import Object
from sova.net.asgi import Headers
from sova.store.files.index import FileRecord

_RANGE = re.compile(r"bytes=\s*([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_RUNNABLE = re.compile(r"script|css|html|xml(?!formats)|xsl|wasm|multipart", re.IGNORECASE)
"""A page may load a script or a style from any address, even one that is served as an attachment."""
_INERT = (
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"private, no-cache"),
    (b"accept-ranges", b"bytes"),
)


class Answer(NamedTuple):
    status: int
    start: int = 0
    stop: int = 0


def etag(record: FileRecord) -> str:
    """A file never changes."""
    return f'"{record.id}"'


def _modified(record: FileRecord) -> str:
    return formatdate(record.created_at, usegmt=True)


def answer_to(asked: Mapping[str, str], record: FileRecord) -> Answer:
    """Several ranges at once, or one that cannot be read, get the whole file, as the RFC allows."""
    size, tag = record.size, etag(record)
    if not {tag, "*"} & {it.strip() for it in asked.get("if-match", "*").split(",")}:
        return Answer(412)
    if {tag, "*"} & {it.strip().removeprefix("W/") for it in asked.get("if-none-match", "").split(",")}:
        return Answer(304)
    match = _RANGE.fullmatch(asked.get("range", ""))
    if not (match and any(match.groups()) and size) or asked.get("if-range", tag) not in (tag, _modified(record)):
        return Answer(200, 0, size)
    if not match[1]:
        start, stop = max(0, size - int(match[2])), size
    else:
        start, stop = int(match[1]), min(size, int(match[2] or size) + 1)
    return Answer(206, start, stop) if start < stop else Answer(416)


def headers_of(record: FileRecord, answer: Answer) -> Headers:
    headers = {"etag": etag(record), "last-modified": _modified(record)}
    if answer.status != 304:
        headers["content-length"] = str(answer.stop - answer.start)
    if answer.status in (206, 416):
        span = f"{answer.start}-{answer.stop - 1}" if answer.status == 206 else "*"
        headers["content-range"] = f"bytes {span}/{record.size}"
    if answer.status in (200, 206):
        headers["content-type"] = ANY_BYTES if _RUNNABLE.search(record.media_type) else record.media_type
        headers["content-disposition"] = _disposition(record.name)
    return [*((name.encode(), it.encode()) for name, it in headers.items()), *_INERT]


def _disposition(name: str) -> str:
    plain = re.sub(r"[^\w .+=@,()-]", "_", name, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}" if name else "attachment"


def written(record: FileRecord, url: str) -> Object:
    return {
        "id": record.id,
        "url": url,
        "name": record.name,
        "media_type": record.media_type,
        "size": record.size,
        "expires": datetime.fromtimestamp(int(record.expires_at), UTC),
    }
