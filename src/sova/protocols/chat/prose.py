"""Parts as text, for readers that take nothing else. No I/O."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from urllib.parse import quote

from sova.model import json
from sova.model.content import Part
from sova.model.round import joined
from sova.model.task import ArtifactUpdate
from sova.protocols import toon

BYTES = "application/octet-stream"
_MARKUP = re.compile(r"[\\\[\]<>`*_&]")


def plain(part: Part) -> str:
    """Data as bare JSON, and a file as a Markdown link."""
    if part.text is not None:
        return part.text
    if not is_file(part):
        return json.encode(part.data).decode()
    label = _MARKUP.sub(r"\\\g<0>", " ".join((part.filename or part.media_type or "file").split()))
    target = data_url(part) if part.url is None else quote(part.url, safe="%/:?#[]@!$&'*+,;=")
    return f"{'!' if part.media_type.startswith('image/') else ''}[{label}]({target})"


def markdown(part: Part) -> str:
    """As `plain`, with data in a code block."""
    return plain(part) if part.text is not None or is_file(part) else _fenced("json", plain(part))


def markdown_with_toon(part: Part) -> str:
    is_data = part.text is None and not is_file(part)
    return _fenced("toon", toon.render(part.data)) if is_data and toon.fits(part.data) else markdown(part)


def is_file(part: Part) -> bool:
    return part.raw is not None or part.url is not None


def data_url(part: Part) -> str:
    return f"data:{quote(part.media_type or BYTES, safe='/;=+')};base64,{b64encode(part.raw or b'').decode()}"


def _fenced(language: str, code: str) -> str:
    fence = "`" * (max(map(len, re.findall("```+", code)), default=2) + 1)
    return f"{fence}{language}\n{code}\n{fence}"


class Prose:
    """One text. Text from one source is joined with nothing, and all else is a paragraph of its own."""

    __slots__ = ("_begun", "_open", "_render")

    def __init__(self, render: Callable[[Part], str] = markdown) -> None:
        self._render = render
        self._begun = False
        self._open: object = None
        """The source of the text that it ends in."""

    def add(self, parts: Iterable[Part], source: object) -> str:
        """What these parts add to the text."""
        pieces = []
        for part in parts:
            if piece := self._render(part):
                if self._begun and (part.text is None or source is not self._open):
                    pieces.append("\n\n")
                pieces.append(piece)
                self._begun, self._open = True, None if part.text is None else source
        return "".join(pieces)


def text_of(parts: Iterable[Part]) -> str:
    return Prose(plain).add(parts, parts)


class Told:
    """The artifacts that a stream has told so far, and cannot take back."""

    __slots__ = ("_artifacts",)

    def __init__(self) -> None:
        self._artifacts: dict[str, list[Part]] = {}

    def news(self, update: ArtifactUpdate) -> tuple[list[Part], object]:
        """The parts to tell, and their source.

        Agents often end a run of chunks with the whole artifact, of which only the rest is news. One that is
        replaced by something else is told again, as a new source.
        """
        key, parts = update.artifact.id, update.artifact.parts
        told = self._artifacts.setdefault(key, [])
        if told and not update.append:
            rest = _beyond(joined(told), joined(parts))
            if rest is None:
                told = self._artifacts[key] = []
            else:
                parts = rest
        told += parts
        return parts, told


def _beyond(old: list[Part], new: list[Part]) -> list[Part] | None:
    """What `new` has after `old`. None if it does not start with it."""
    last = len(old) - 1
    if len(new) <= last or new[:last] != old[:last]:
        return None
    if new[last] == old[last]:
        return new[last + 1 :]
    before, after = old[last].text, new[last].text
    if before is None or after is None or not after.startswith(before):
        return None
    return [Part(after[len(before) :], media_type=old[last].media_type), *new[last + 1 :]]
