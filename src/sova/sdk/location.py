"""Finds the node, and the key and certificates for it."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple, Self

from sova.home import Home
from sova.model.errors import ConfigError
from sova.net.address import HttpUrl
from sova.net.tls import ClientTls, PinnedTls
from sova.security.attribution import attribution_at

DEFAULT_URL = "http://127.0.0.1:8700"


class Whereabouts(NamedTuple):
    url: str
    key: str | None
    tls: ClientTls | None


@dataclass(frozen=True, slots=True, repr=False)
class Location:
    url: str | None = None
    key: str | None = None
    ca: str | Path | None = None
    cert: str | Path | None = None
    cert_key: str | Path | None = None
    data: str | Path | None = None

    def or_environment(self) -> Self:
        unset = (it.name for it in fields(self) if not getattr(self, it.name))
        return replace(self, **{name: os.environ.get(f"SOVA_{name.upper()}") for name in unset})

    def for_now(self) -> Self:
        """In a hosted agent, a client that was given no node or key calls onward for the caller of its task."""
        call = attribution_at(("python:",))
        if call is None or self.url or self.key:
            return self.or_environment()
        return replace(self.or_environment(), url=call.attester.honoured_at, key=call.token())

    def locate(self) -> Whereabouts:
        """Raises ConfigError."""
        home = Home(Path(self.data) if self.data else None)
        local = _read(home.url)
        if self.data and not (local or self.url):
            raise ConfigError(f"no Sova has run with the data folder {home.path}; check --data, or give --url")
        try:
            url = HttpUrl.parse(self.url or local or DEFAULT_URL).rstrip("/")
        except ValueError as error:
            raise ConfigError(f"--url: {error}") from None
        if self.key and not (self.key.isascii() and self.key.strip().isprintable()):
            raise ConfigError("--key: a key is one line of ASCII")
        # The admin key goes only to the node that it belongs to. Once that has stopped, anyone may have its port.
        if local in (url, url.replace("//localhost:", "//127.0.0.1:")) and home.is_serving():
            return Whereabouts(local, self.key or _read(home.admin_key), self._tls(home.certificate))
        return Whereabouts(url, self.key, self._tls(None))

    def _tls(self, known: Path | None) -> ClientTls | None:
        own = {"cert": self.cert, "key": self.cert_key or self.cert}
        if known and known.exists() and not self.ca:
            return PinnedTls.read({"ca": known, **own})
        return ClientTls.read({"ca": self.ca, **own}) if self.ca or own["key"] else None


def _read(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except OSError:
        return None
