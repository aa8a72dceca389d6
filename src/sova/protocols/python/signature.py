"""A function's parameters as a skill's JSON Schema, and a message as the function's arguments. No I/O."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict, replace

from sova.model import json
from sova.model.content import Message, Part
from sova.model.description import Skill
from sova.model.errors import ContentTypeNotSupported, InvalidParams
from sova.model.invocation import invocation, named_in
from sova.model.json import Object
from sova.protocols.python.context import Context
from sova.protocols.python.models import has_rule, model_schema, read_model
from sova.protocols.python.values import File, text_of

_STRUCT = "SovaArguments"


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        """Raises TypeError or NameError for parameters that no message can fill."""
        hints = get_type_hints(function, include_extras=True)
        self._context = self._files = self._text = ""
        self._one_file = self._needs_file = False
        fields = []
        for it in inspect.signature(function).parameters.values():
            if it.kind not in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY):
                raise TypeError(f"`{it}` cannot be passed by name; give each parameter a name of its own")
            kind = hints.get(it.name, Context if it.name == "ctx" else Any)
            if kind in (Context, Context | None):
                self._context = it.name
            elif kind in (File, File | None, list[File]):
                if self._files:
                    raise TypeError("only one parameter can take the files; make it a list[sova.File]")
                self._files, self._one_file, self._needs_file = it.name, kind != list[File], kind is File
            elif has_rule(kind) or has_rule(it.default):
                raise TypeError(f"pydantic would not check `{it.name}`; put it in a model, or use msgspec.Meta")
            else:
                fields.append((it.name, kind, _default(it)))
        if len(fields) == 1 and hints.get(fields[0][0], str) is str:
            self._text, fields = fields[0][0], [(fields[0][0], str, fields[0][2])]
        arguments = msgspec.defstruct(_STRUCT, fields, kw_only=True, forbid_unknown_fields=True)
        exactly = json.decoder(object).float_hook
        self._decode = msgspec.json.Decoder(arguments, float_hook=exactly, dec_hook=read_model).decode
        self._skill = Skill(name, input_schema=_schema(arguments))
        self._names = [it[0] for it in fields]

    @property
    def schema(self) -> Object | None:
        """None for a function that takes a message as it comes."""
        return self._skill.input_schema if self._names and not self._text else None

    @property
    def input_modes(self) -> list[str]:
        modes = ["application/json", "text/plain"] if self.schema else ["text/plain"]
        return [*modes, "*/*"] if self._files else modes

    def bind(self, message: Message, context: Context) -> Object:
        """Raises a CallerFault. A part that the function has no way to see is refused, not dropped."""
        bound: Object = {self._context: context} if self._context else {}
        parts = message.parts
        if self._files:
            files = context.files
            if self._one_file and not self._needs_file <= len(files) <= 1:
                raise InvalidParams(f"this agent takes one file, with its bytes, and the message has {len(files)}")
            bound[self._files] = next(iter(files), None) if self._one_file else files
        if self._files or self._context:
            parts = [it for it in parts if it.raw is None and not (self._context and it.url is not None)]
        if any(it.text is None and it.data is UNSET for it in parts):
            raise ContentTypeNotSupported(f"this agent takes no {'URL for a file' if self._files else 'files'}")
        return bound | self._arguments(replace(message, parts=parts))

    def _arguments(self, message: Message) -> Object:
        parts = message.parts
        has_data = any(it.data is not UNSET for it in parts)
        named = named_in(message) if len(parts) == 1 and has_data else None
        invoked = named is not None and named.skill == self._skill.id
        if self.schema is None and not invoked and (self._context or not has_data):
            return {self._text: text_of(parts)} if self._text else {}
        try:
            skill, given = invocation(replace(message, parts=parts or [Part(data={})]), [self._skill])
            if skill != self._skill.id:
                raise InvalidParams(f"there is no skill {skill[:100]!r}")
            return asdict(self._decode(json.encode(given)))
        except (InvalidParams, msgspec.ValidationError) as error:
            takes = ", ".join(self._names) or "no arguments"
            raise InvalidParams(f"{str(error)[:500]}; {self._skill.id!r} takes {takes}") from None


def _default(parameter: inspect.Parameter) -> Any:
    default = parameter.default
    if default is parameter.empty:
        return msgspec.NODEFAULT
    return default if default.__hash__ else msgspec.field(default_factory=lambda: default)


def _schema(arguments: type) -> Object:
    """An object at the top, as tools need, in place of a reference to one."""
    definitions: Object = {}
    try:
        whole = msgspec.json.schema(arguments, schema_hook=lambda kind: model_schema(kind, definitions))
        definitions |= json.decode_trusted(json.encode(whole))["$defs"]
    except TypeError as error:
        problem = str(error).rpartition("\n")[2]  # The rest is advice for those who call msgspec themselves.
        raise TypeError(f"{problem}; use JSON's own types, dataclasses, TypedDicts or pydantic models") from None
    schema: Object = definitions.pop(_STRUCT)
    del schema["title"]
    return schema | ({"$defs": definitions} if definitions else {})
