"""State that a caller carries for Sova, so that it outlasts a restart. It opens only where it was meant to."""

import base64
import time
from typing import Any

from sova.model import json
from sova.model.errors import ConfigError
from sova.model.ids import digest
from sova.security.vault import Vault


def seal(vault: Vault, value: Any, *bound_to: str, life: float) -> str:
    plain = digest("mcp", *bound_to) + json.encode([int(time.time() + life), value])
    return base64.urlsafe_b64encode(vault.seal(plain)).decode().rstrip("=")


def unseal(vault: Vault, token: Any, *bound_to: str) -> Any:
    """None if it was altered, has expired, or is bound to something else."""
    try:
        plain = vault.open(base64.b64decode(f"{token}{'=' * (-len(str(token)) % 4)}", b"-_", validate=True))
    except (ConfigError, ValueError):
        return None
    if not plain.startswith(binding := digest("mcp", *bound_to)):
        return None
    expires_at, value = json.decode_trusted(plain[len(binding) :])
    return value if time.time() < expires_at else None
