"""The config's `files`."""

import re
from importlib.util import find_spec

from sova.model.files import MAX_INLINE
from sova.model.settings import BadSetting, Duration, Settings, Size
from sova.model.task import MAX_TASK_BYTES
from sova.net.address import HttpUrl
from sova.net.tls import ClientTls

S3_PART, S3_MAX_PARTS = 8 * 2**20, 10_000
"""S3 takes no part under 5 MiB but the last, and no more parts than this."""


class S3Settings(Settings, frozen=True, kw_only=True):
    url: HttpUrl
    """Of the bucket, and of any folder within it."""
    access_key: str
    secret_key: str
    region: str = "us-east-1"
    tls: ClientTls | None = None

    def __post_init__(self) -> None:
        if re.search("[?#]", self.url):
            raise BadSetting(("url",), "names are added to it, so remove the part from ? or #")
        for name in ("access_key", "region"):
            if not re.fullmatch(r"[!-~]+", getattr(self, name)):
                raise BadSetting((name,), "use one word of ASCII")
        if find_spec("botocore") is None:
            raise ValueError("S3 needs an extra: in Sova's folder, pip install '.[s3]'")


class FilesSettings(Settings, frozen=True, kw_only=True):
    max_size: Size = Size(5 * 2**30)
    quota: Size = Size(20 * 2**30)
    """For each caller, with all for whom it acts and all who act for it."""
    max_files: int = 10_000
    """Likewise."""
    total: Size | None = None
    in_store: Size = Size(10 * 2**30)
    """Of the files that PostgreSQL holds, as it does while nodes share neither a folder nor a bucket."""
    keep_free: Size = Size(2**30)
    """Of the data folder's disk."""
    retention: Duration | None = None
    """From when a file was stored or last sent in a message. By default, that of tasks."""
    max_inline: Size = Size(MAX_INLINE)
    """Of the files in one message that are turned into bytes."""
    anonymous: bool = False
    """Callers with no credential may upload."""
    s3: S3Settings | None = None

    def __post_init__(self) -> None:
        if self.max_files < 1:
            raise BadSetting(("max_files",), "expected 1 or more")
        if self.max_inline > MAX_TASK_BYTES // 2:
            raise BadSetting(
                ("max_inline",), f"these bytes are held in memory; choose {MAX_TASK_BYTES >> 21}MiB or less"
            )
        if self.s3 and self.max_size >= S3_PART * S3_MAX_PARTS:
            raise BadSetting(("max_size",), f"with `s3`, choose {S3_PART * S3_MAX_PARTS >> 30}GiB or less")
