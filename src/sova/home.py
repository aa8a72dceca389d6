"""The data folder: the SQLite store, the admin key, the sealing secret, and where the node listens."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from sova.model.errors import ConfigError


class Home:
    def __init__(self, path: Path | None = None) -> None:
        shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        self.path = (path or shared / "sova").absolute()
        self.store = self.path / "sova.db"
        self.moved = self.path / "sova.moved.db"
        self.admin_key = self.path / "admin.key"
        self.secret = self.path / "secret"
        self.audit_head = self.path / "audit.head"
        self.files = self.path / "files"
        self.url = self.path / "url"
        self.certificate = self.path / "listener.pem"

    def sqlite_store(self) -> Path:
        if self.moved.exists() and not self.store.exists():
            raise ConfigError(
                f"the store was moved to PostgreSQL; name that in `store`, or delete {self.moved} to start anew"
            )
        return self.store

    def lock(self) -> AbstractContextManager[object]:
        """Takes the folder for one node, or for the workers of one command."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = (self.path / "lock").open("ab")
        except OSError as error:
            raise ConfigError(
                f"cannot use the data folder {self.path}: {error.strerror}; choose another with --data"
            ) from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise ConfigError(
                f"another Sova is using {self.path}; stop it, or choose another folder with --data. "
                "For several processes, use PostgreSQL and --workers"
            ) from None
        return file

    @contextmanager
    def serving(self, url: str, certificate: bytes | None) -> Iterator[None]:
        """Tells commands on this machine where the node is, and how to know it.

        The file has a lock of its own, so that a command which looks at it never keeps a node from starting.
        """
        with ExitStack() as stack:
            with suppress(OSError):  # A full disk must not stop the node, and --url does the same.
                self.certificate.unlink(missing_ok=True)
                if certificate:
                    self.certificate.write_bytes(certificate)
                self.url.write_text(url + "\n")
                fcntl.flock(stack.enter_context(self.url.open("ab")), fcntl.LOCK_EX)
            yield

    def is_serving(self) -> bool:
        try:
            with self.url.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
