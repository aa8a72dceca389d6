"""The callers that the config names."""

from sova.model.call import Standing
from sova.model.settings import BadSetting, Settings
from sova.security.rights import Right

MIN_KEY_LENGTH = 8


class CallerSettings(Settings, frozen=True, kw_only=True):
    key: str = ""
    """Without one, the other settings are for the keys that are issued in this name."""
    slice: str = ""
    allow: tuple[Right, ...] | None = None
    """The only agents, or skills, that it may call. By default, all that its standing permits."""
    admin: bool = False
    peer: bool = False

    def __post_init__(self) -> None:
        key = self.key.strip()
        if not key:
            if self.admin or self.peer or not (self.slice or self.allow is not None):
                raise ValueError("`key` is missing; add it")
        elif len(key) < MIN_KEY_LENGTH or not (key.isascii() and key.isprintable()):
            raise BadSetting(
                ("key",),
                f"a key needs {MIN_KEY_LENGTH} or more ASCII characters; `openssl rand -hex 24` makes a good one",
            )
        if self.admin and self.peer:
            raise ValueError("a caller cannot be both `admin` and `peer`; remove one")
        if self.admin and self.allow is not None:
            raise BadSetting(("allow",), "an admin may call every agent; remove `allow` or `admin`")

    @property
    def standing(self) -> Standing:
        return Standing.ADMIN if self.admin else Standing.PEER if self.peer else Standing.MEMBER
