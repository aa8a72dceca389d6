"""Answers to some of a task's questions, kept until the rest have come. One that is forgotten is asked for again."""

from sova.model import json
from sova.model.errors import InvalidParams
from sova.model.json import Object

MAX_DRAFTS, MAX_DRAFT_BYTES = 1_000, 64 * 1024


class Drafts:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], bytes] = {}

    def of(self, task_id: str, turn: int) -> Object:
        answers: Object = json.decode(self._kept.get((task_id, turn), b"{}"))
        return answers

    def keep(self, task_id: str, turn: int, answers: Object) -> None:
        if len(draft := json.encode(answers)) > MAX_DRAFT_BYTES:
            raise InvalidParams("these answers are too long to keep; give all of the task's answers in one update")
        self._kept[task_id, turn] = draft
        if len(self._kept) > MAX_DRAFTS:
            del self._kept[next(iter(self._kept))]
