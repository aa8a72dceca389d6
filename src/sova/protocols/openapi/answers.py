"""From an API's answer to what the caller is told."""

import base64
import re
from contextlib import suppress
from typing import Any, NamedTuple

from sova.directory.endpoint import Report
from sova.directory.veil import Veil
from sova.formats.openapi import essence, is_json, is_text
from sova.formats.reader import clipped
from sova.model import json
from sova.model.content import Artifact, Message, Part, Role
from sova.model.errors import CallerFault, InvalidAgentResponse, Overloaded
from sova.model.ids import new_id
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate
from sova.protocols.upstream import MAX_WORDS

_CHARSET = re.compile(r";\s*charset=\"?([\w.:-]{1,40})", re.IGNORECASE | re.ASCII)


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes

    @property
    def succeeded(self) -> bool:
        return self.status < 300 or self.status == 304

    def part(self, veil: Veil | None) -> Part:
        """Raises InvalidAgentResponse. Text that is not in its character set is passed on as bytes."""
        media_type, hide = essence(self.content_type), veil.result if veil else bytes
        if is_json(media_type):
            try:
                return Part(data=json.decode(hide(self.body)), media_type=media_type)
            except CallerFault as error:
                raise InvalidAgentResponse(f"the API succeeded, but its answer cannot be read: {error}") from None
        if is_text(media_type) or not media_type:
            with suppress(UnicodeError, LookupError):
                return Part(hide(self.body.decode(self._charset).encode()).decode(), media_type=media_type)
        return Part(raw=self.body, media_type=media_type)

    def value(self) -> Any:
        """As a link reads it. Bytes are in base64, as in an argument."""
        if not self.body:
            return None
        part = self.part(None)
        if part.raw is not None:
            return base64.b64encode(part.raw).decode()
        return part.data if part.text is None else part.text

    def told(self, veil: Veil) -> str:
        """The status, and the API's own words."""
        try:
            text = self.body.decode(self._charset, "replace")
        except (UnicodeError, LookupError):
            text = ""
        words = "".join(it if it.isprintable() else " " for it in clipped(veil.words(text).strip(), MAX_WORDS))
        aside = ", a redirect that Sova does not follow" if 300 <= self.status < 400 and not self.succeeded else ""
        aside = "; its `auth` setting may be wrong" if self.status == 401 else aside
        return f"the API answered with HTTP status {self.status}{aside}" + (f": {words}" if words else "")

    @property
    def _charset(self) -> str:
        return match[1] if (match := _CHARSET.search(self.content_type)) else "utf-8"


def saying(state: State, text: str, **about: Any) -> StatusUpdate:
    message = Message(new_id(), Role.AGENT, [Part(text[0].upper() + text[1:])])
    return StatusUpdate(Status(state, message), metadata={"openapi": about})


def completed(part: Part, **about: Any) -> list[Report]:
    artifact = ArtifactUpdate(Artifact("result", [part]), last_chunk=True)
    return [artifact, StatusUpdate(Status(State.COMPLETED), metadata={"openapi": about})]


def outcome(answer: Answer, veil: Veil, **about: Any) -> list[Report]:
    """Raises Overloaded, after which the request may be sent again."""
    if answer.status == 429:
        raise Overloaded(answer.told(veil))
    if answer.succeeded and answer.body:
        return completed(answer.part(veil), status=answer.status, **about)
    state = State.COMPLETED if answer.succeeded else State.REJECTED if 400 <= answer.status < 500 else State.FAILED
    return [saying(state, answer.told(veil), status=answer.status, **about)]
