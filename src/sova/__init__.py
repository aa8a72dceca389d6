"""Sova: a gateway and directory for AI agents."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sova.sdk.directory import Directory

__all__ = ["Directory"]


def __getattr__(name: str) -> Any:
    """Loads it on first use, so that `import sova` costs nothing."""
    if name == "Directory":
        from sova.sdk.directory import Directory

        return Directory
    raise AttributeError(f"module 'sova' has no attribute {name!r}")
