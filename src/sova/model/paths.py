"""The folder that the paths in settings are relative to. It is not the process's, which hosted agents share."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_folder: ContextVar[Path] = ContextVar("folder", default=Path())


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    token = _folder.set(folder.resolve())
    try:
        yield
    finally:
        _folder.reset(token)


def located(path: str | Path) -> Path:
    return (_folder.get() / path).absolute()
