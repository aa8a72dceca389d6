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
    """The bucket and any folder within it, like https://s3.eu-west-1.amazonaws.com/my-bucket/sova."""
    access_key: str
    """The id of a key that may put, get and delete objects, and abort multipart uploads."""
    secret_key: str
    """That key's secret."""
    region: str = "us-east-1"
    """The bucket's region, for which requests are signed."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities; `cert` and `key` for mutual TLS."""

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
    """The largest file that Sova keeps."""
    quota: Size = Size(20 * 2**30)
    """What each caller may keep, with its users, its delegates and its tasks' results."""
    max_files: int = 10_000
    """How many files each caller may keep, counted as `quota` is."""
    total: Size | None = None
    """What all callers together may keep. By default only the disk limits that."""
    in_store: Size = Size(10 * 2**30)
    """What PostgreSQL may hold of files, as it does while nodes share neither a folder nor a bucket."""
    keep_free: Size = Size(2**30)
    """What files must leave free of the data folder's disk, so that tasks can still be stored."""
    retention: Duration | None = None
    """How long a file is kept after it was stored or last sent in a message. By default, as long as tasks are."""
    max_inline: Size = Size(MAX_INLINE)
    """The most bytes that Sova puts in one message in place of links, up to 32MiB."""
    anonymous: bool = False
    """Lets callers with no credential upload."""
    s3: S3Settings | None = None
    """An S3 bucket for new files, in place of the data folder."""

    def __post_init__(self) -> None:
        if self.max_files < 1:
            raise BadSetting(("max_files",), "expected 1 or more")
        if self.max_inline > MAX_TASK_BYTES // 2:
            raise BadSetting(
                ("max_inline",), f"these bytes are held in memory; choose {MAX_TASK_BYTES >> 21}MiB or less"
            )
        if self.s3 and self.max_size >= S3_PART * S3_MAX_PARTS:
            raise BadSetting(("max_size",), f"with `s3`, choose {S3_PART * S3_MAX_PARTS >> 30}GiB or less")
