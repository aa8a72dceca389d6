"""Secrets at rest: private files in the data folder, and sealing for credentials in the store."""

import hashlib
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sova.model.errors import ConfigError
from sova.store.catalog import Catalog

_NONCE_BYTES = 12
SECRET_PREFIX = "sova_"
SAMPLE = "sealed-sample"


def new_secret() -> str:
    return SECRET_PREFIX + secrets.token_urlsafe(32)


def kept_secret(path: Path) -> str:
    """The secret in a file that only its owner can read, made on first use."""
    try:
        if not path.exists():
            _write_private(path, new_secret() + "\n")
        secret = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"cannot use {path}: {error.strerror}") from None
    if not (secret and secret.isascii() and secret.isprintable()):
        raise ConfigError(f"{path} must hold one line of ASCII; restore it, or delete it to have a new one made")
    return secret


def given_secret() -> str:
    return os.environ.get("SOVA_SECRET", "").strip()


def secret_at(path: Path) -> str:
    """The one that seals the store."""
    return given_secret() or kept_secret(path)


def secret_problem(sample: str | None, path: Path) -> str:
    """Why the secret that is at hand would not open a store with that sample. It makes no file."""
    if not sample:
        return ""
    if not (given_secret() or path.exists()):
        return f"the secret with which it was sealed is missing; restore {path}, or give it in SOVA_SECRET"
    try:
        Vault(secret_at(path)).open(bytes.fromhex(sample))
    except ConfigError as error:
        return str(error)
    return ""


def _write_private(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)  # One that was left behind would keep its mode.
    with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)


class Vault:
    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._cipher = AESGCM(self.key_for("vault"))

    def key_for(self, purpose: str) -> bytes:
        return hashlib.sha256(f"sova {purpose}\0{self._secret}".encode(errors="surrogateescape")).digest()

    async def check(self, catalog: Catalog) -> None:
        """Refuses a wrong secret at the start, rather than when a credential is needed."""
        sample = await catalog.revise_fact(SAMPLE, lambda stored: stored or self.seal(b"").hex())
        self.open(bytes.fromhex(sample or ""))

    def approve_upgrade(self, fact: Callable[[str], str | None]) -> None:
        """An upgrade cannot be undone, so a start that is bound to fail must not make one."""
        if sample := fact(SAMPLE):
            self.open(bytes.fromhex(sample))

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def open(self, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ConfigError(
                "the store was sealed with another secret; give that one in SOVA_SECRET, as every node must, "
                "or unset SOVA_SECRET and restore the data folder's `secret` file"
            ) from None
