"""A notice, as a Slack incoming webhook takes it. No I/O.

Whatever an agent or a caller chose is only ever in a `plain_text` object, escaped, where Slack makes neither a mention
nor a link of it. The top-level `text` is all that other chat servers may show, so it holds only Sova's words.
"""

import html
import re
from dataclasses import dataclass

from msgspec import UNSET

from sova.model import json
from sova.model.content import Part
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, State
from sova.model.task import Status

MAX_HEADER, MAX_TEXT = 150, 3000
"""Characters. Block Kit's limits."""
MAX_SHOWN = 100_000

_HEADLINES = {State.INPUT_REQUIRED: "{} has a question", State.AUTH_REQUIRED: "{} needs authorization"}
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, slots=True)
class Notice:
    agent: str
    owner: str
    task_id: str
    status: Status

    @property
    def asks(self) -> bool:
        return self.status.state in PAUSED

    def headline(self, agent: str = "") -> str:
        return _HEADLINES.get(self.status.state, "{} could not finish a task").format(agent or self.agent)

    @property
    def words(self) -> str:
        """With nothing in them that hides or reorders text."""
        parts = self.status.message.parts if self.status.message else []
        text = _UNSEEN.sub("", "\n".join(map(_words, parts))).strip() or "It gave no details."
        return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "…"


def body(notice: Notice, url: str) -> Object:
    verb = "Answer" if notice.asks else "See what happened"
    link = f"<{_escaped(url)}|{verb}>"
    about = {"agent": notice.agent, "task_id": notice.task_id, "state": notice.status.state, "link": url}
    return {
        "text": f"{notice.headline('An agent')}. {link}",
        "blocks": [
            {"type": "header", "text": _plain(notice.headline(), MAX_HEADER)},
            {"type": "section", "text": _plain(notice.words, MAX_TEXT)},
            {"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}},
            {"type": "context", "elements": [_plain(f"Task {notice.task_id} of {notice.owner}", MAX_TEXT)]},
        ],
        "unfurl_links": False,
        "unfurl_media": False,
        "metadata": {"event_type": "sova_question" if notice.asks else "sova_failure", "event_payload": about},
    }


def _words(part: Part) -> str:
    if part.text is not None:
        return part.text
    if part.data is not UNSET:
        return json.encode(part.data).decode()
    return f"[file {part.filename or part.media_type}]"  # Its URL may be a credential.


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _plain(text: str, limit: int) -> Object:
    """It is measured in UTF-16, the stricter count, and is not cut inside an entity."""
    text = _escaped(text)
    if len(units := text.encode("utf-16-le")) > 2 * limit:
        text = re.sub(r"&[a-z]*$", "", units[: 2 * (limit - 1)].decode("utf-16-le", "ignore")) + "…"
    return {"type": "plain_text", "text": text, "emoji": False}
