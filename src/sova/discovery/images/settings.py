import re

from sova.model.settings import BadSetting, Settings
from sova.net.address import HttpUrl


class ImageOptions(Settings, frozen=True, kw_only=True):
    platform: str = ""
    """Which build of an index to read, like linux/arm64. By default linux/amd64, or else the first."""
    username: str = ""
    """The name with which Sova logs in to the registry. Without it, Sova asks for an anonymous token."""
    password: str = ""
    """The password or token with which Sova logs in to the registry."""
    token_server: HttpUrl | None = None
    """A token server on another host than the registry's, which may be shown the password."""
    plain_http: bool = False
    """Speaks to the registry with no TLS, and then shows it no credential."""

    def __post_init__(self) -> None:
        if self.platform and not re.fullmatch(r"\w+(/\w+){1,2}", self.platform):
            raise BadSetting(("platform",), "expected a system and a processor, like linux/arm64")
        if bool(self.username) != bool(self.password):
            raise ValueError("give both `username` and `password`, or neither")
        if self.token_server and not self.token_server.lower().startswith("https:"):
            raise BadSetting(("token_server",), "a password is sent only over TLS; use https://")
