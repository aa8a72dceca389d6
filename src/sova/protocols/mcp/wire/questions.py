"""Elicitation, for those who know nothing of it: a server's form as a message, and an agent's message as a form."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import UNSET

from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import CallerFault, InvalidParams
from sova.model.invocation import value_of
from sova.model.json import Object
from sova.protocols.mcp.wire.content import as_json
from sova.protocols.mcp.wire.rpc import object_in

ELICIT = "elicitation/create"
ANSWER = "answer"
"""The one field of the form that stands for an agent's question."""

_FORM = {"type": "object", "properties": {ANSWER: {"type": "string", "title": "Answer"}}, "required": [ANSWER]}
_URL = re.compile(r"""https?://[^\s<>"'\\]*[^\s<>"'\\.,;:!?)\]]""")
_TRUTH = dict.fromkeys(("yes", "y", "true", "ok", "done", "accept"), True) | dict.fromkeys(("no", "n", "false"), False)
_NUMBERS = {"integer": (int,), "number": (int, float, Decimal)}


def can_answer(capabilities: Object, question: Any) -> bool:
    """Whether it is an elicitation in a mode that the client has. One that names no mode has forms."""
    modes = capabilities.get("elicitation")
    if type(modes) is not dict or object_in(question).get("method") != ELICIT:
        return False
    return str(object_in(question, "params").get("mode", "form")) in (modes or ("form",))


def as_form(parts: Sequence[Part]) -> Object | None:
    """None if it comes with a file, which a form cannot show."""
    if any(it.raw is not None for it in parts):
        return None
    message = _words(parts) or "The agent needs more to go on."
    return {"method": ELICIT, "params": {"mode": "form", "message": message, "requestedSchema": _FORM}}


def as_visit(parts: Sequence[Part]) -> Object | None:
    """For an agent that wants authorization. None if it names no page: a form must never ask for a secret."""
    message = _words(parts)
    url = _URL.search(message)
    return url and {"method": ELICIT, "params": {"mode": "url", "message": message, "url": url[0]}}


def _words(parts: Sequence[Part]) -> str:
    return "\n\n".join(it.text or it.url or as_json(it.data) for it in parts if it.text or it.url or it.data)


def as_parts(questions: Object) -> list[Part]:
    """The words of a server's questions, then what their answers must look like."""
    asked = [object_in(it, "params") for it in questions.values()]
    words = "\n".join(str(it[key]) for it in asked for key in ("message", "url") if it.get(key))
    text = Part(words or "The tool needs more to go on.")
    if len(asked) > 1 or not words:
        return [text, Part(data=questions)]
    schema = object_in(asked[0], "requestedSchema")
    return [text, Part(data=schema)] if schema.get("properties") else [text]


def read_answers(message: Message, questions: Object) -> Object:
    """The `inputResponses` that a message means. Raises InvalidParams, which says how to answer."""
    if len(message.parts) > 1:
        raise InvalidParams("answer in one part: text, or an object in a data part")
    value = value_of(message)
    value = message.parts[0].text if value is UNSET else value
    if len(questions) == 1 and not (type(value) is dict and _is_keyed(value, questions)):
        value = dict.fromkeys(questions, value)
    if type(value) is not dict or value.keys() != questions.keys():
        raise InvalidParams(f"answer with an object that has the keys {', '.join(questions)}")
    return {key: _answer(value[key], object_in(it)) for key, it in questions.items()}


def _is_keyed(value: Object, questions: Object) -> bool:
    """A form's fields are flat, so an object under the question's key is no field."""
    return value.keys() == questions.keys() and all(type(it) is dict for it in value.values())


def _answer(value: Any, question: Object) -> Object:
    schema = object_in(question, "params", "requestedSchema")
    fields = object_in(schema, "properties")
    if question.get("method") != ELICIT:
        if type(value) is not dict:
            raise InvalidParams(f"answer with the result of {question.get('method')} in a data part")
        return value
    if type(value) is dict and "action" not in fields and value.get("action") in ("accept", "decline", "cancel"):
        return value
    if not fields:
        agreed = value == {} or _typed(value, "the answer", {"type": "boolean"})
        return {"action": "accept", **({"content": {}} if schema else {})} if agreed else {"action": "decline"}
    required = [str(it) for it in schema["required"]] if type(schema.get("required")) is list else []
    if type(value) is not dict and value is not None and len(names := required or list(fields)) == 1:
        value = {names[0]: _typed(value, f"`{names[0]}`", object_in(fields, names[0]))}
    if type(value) is not dict or not value.keys() >= set(required):
        raise InvalidParams(f"answer with an object, as data or JSON text, that has {', '.join(required or fields)}")
    return {"action": "accept", "content": value}


def _typed(value: Any, name: str, field: Object) -> Any:
    kind = str(field.get("type"))
    if type(value) is str and kind == "boolean":
        value = _TRUTH.get(value.strip().rstrip(".!").lower())
    elif type(value) is str and kind != "string":
        with suppress(CallerFault):
            value = json.decode(value.encode())
    if kind == "boolean" and type(value) is not bool:
        raise InvalidParams(f"{name} must be yes or no")
    if type(value) not in {**_NUMBERS, "string": (str,), "array": (list,)}.get(kind, (type(value),)):
        raise InvalidParams(f"{name} must be of the type {kind}")
    if type(choices := field.get("enum")) is list and value not in choices:
        raise InvalidParams(f"{name} must be one of {as_json(choices)}")
    return value
