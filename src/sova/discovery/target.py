"""Where to look for agents. No I/O but for asking whether a file exists."""

import os
import re
from typing import Any, Literal, NamedTuple, Self

from yarl import URL

from sova.model.paths import located
from sova.net.address import HttpUrl, is_loopback

_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?(?::[0-9]{1,5})?|\[[0-9a-f:]+\](?::[0-9]{1,5})?", re.IGNORECASE)
_IMAGE = re.compile(r"[\w.:-]+(/[\w.-]+)+(:[\w.-]+)?(@sha256:[0-9a-f]{64})?|[\w.-]+:[\w.-]+", re.ASCII)
_RUNTIMES = ("docker:", "kubernetes:")
"""`kubernetes:agents` has the shape of an image and its tag."""


class Target(NamedTuple):
    kind: Literal["domain", "url", "image", "file", "local", "name"]
    """A `name` has a scheme that some mechanism knows, such as `agentdns:` or `docker:`."""
    text: str
    via: str = ""
    """The one mechanism to try. Empty for all that apply."""
    media_type: str = ""
    """What the link to it says that it is."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = str(value).strip() if isinstance(value, str | os.PathLike) else ""
        if text == "local":
            return cls("local", text)
        if re.match("https?://", text, re.IGNORECASE):
            return cls("url", HttpUrl.parse(text))
        if text.startswith(_RUNTIMES):
            return cls("name", text)
        if text and os.path.lexists(path := located(text)) and (path.is_file() or not _HOST.fullmatch(text)):
            return cls("file", str(path))
        if text.startswith((".", "/")):
            raise ValueError("there is no such file or folder")
        if _HOST.fullmatch(text):
            HttpUrl.parse(f"https://{text}")
            return cls("domain", text.lower())
        if _IMAGE.fullmatch(text):
            return cls("image", text)
        if re.fullmatch(r"[a-z][a-z0-9+-]*:\S*", text):
            return cls("name", text)
        raise ValueError("expected a domain, a URL, an image such as registry.example/team/agent:1, a file, or local")

    @property
    def url(self) -> URL | None:
        """Of a URL, or of a domain's web server."""
        if self.kind == "domain":
            url = URL(f"https://{self.text}")
            return url.with_scheme("http") if is_loopback(url.host or "") and url.explicit_port else url
        return URL(self.text) if self.kind == "url" else None
