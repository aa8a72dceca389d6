"""What a caller gives, as a message."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import UNSET

from sova.model.content import Message, Part
from sova.model.errors import InvalidParams
from sova.model.files import MAX_INLINE
from sova.model.ids import new_id
from sova.model.invocation import Invocation
from sova.protocols.python.values import File, data_part, parts_of

MAX_ATTACHED = MAX_INLINE - 64 * 1024
"""It leaves room for the rest of the message."""


class Pending(Part):
    """A file that is too large for its message, until `sdk.files.attach` has put a link in its place."""

    source: Any = None


def compose(
    said: object = None,
    *,
    data: object = UNSET,
    files: Iterable[File | Part | bytes | str | os.PathLike[str]] = (),
    skill: str = "",
    arguments: Mapping[str, Any] | None = None,
    task: str = "",
    context: str = "",
    message_id: str = "",
) -> Message:
    """Raises InvalidParams, or TypeError for a value that JSON cannot hold. A file may be given by its path."""
    parts = parts_of(said) + ([] if data is UNSET else [data_part(data)])
    spelt_out = skill and (arguments is not None or not parts)
    if spelt_out:
        parts.append(Invocation(skill, data_part(dict(arguments or {})).data).as_part())
    elif arguments is not None:
        parts.append(data_part(dict(arguments)))
    parts += _attachments([files] if isinstance(files, str | bytes) else files, repeatable=bool(message_id))
    if not parts:
        raise InvalidParams("there is nothing to send; give a message, data, a file or a skill")
    try:
        "".join(it.text or "" for it in parts).encode()
    except UnicodeError:
        raise InvalidParams("the message is not UTF-8 text; attach it with --file, or as bytes") from None
    metadata = {"skill": skill} if skill and not spelt_out else None
    return Message(message_id or new_id(), parts=parts, context_id=context, task_id=task, metadata=metadata)


def _attachments(files: Iterable[File | Part | bytes | str | os.PathLike[str]], *, repeatable: bool) -> list[Part]:
    """A repeat would upload them again, and so would not be the same message."""
    given = [File(it) if isinstance(it, bytes) else it if isinstance(it, File | Part) else Path(it) for it in files]
    sizes = (len(it.content) if isinstance(it, File) else it.stat().st_size for it in given if not isinstance(it, Part))
    if sum(sizes) <= MAX_ATTACHED:
        return parts_of(given) if given else []
    if repeatable:
        raise InvalidParams(f"a message holds under {MAX_INLINE >> 20} MiB of files; `upload` them, and send the links")
    return [it if isinstance(it, Part) else Pending(source=it) for it in given]
