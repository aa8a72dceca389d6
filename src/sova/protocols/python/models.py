"""Pydantic models among a function's parameters and results. They are known by their methods, so none is imported."""

from typing import Any, get_args

from sova.model.json import Object


def read_model(kind: Any, value: Any) -> Any:
    try:
        return kind.model_validate(value)
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"`{place}`: {first['msg']}" if place else first["msg"]) from None


def write_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True)


def model_schema(kind: Any, definitions: Object) -> Object:
    """Adds what it refers to to `definitions`, under its own name, since two models may each have an `Item`."""
    if not hasattr(kind, "model_json_schema"):
        raise NotImplementedError
    schema: Object = kind.model_json_schema(ref_template=f"#/$defs/{kind.__name__}.{{model}}")
    definitions |= {f"{kind.__name__}.{name}": it for name, it in schema.pop("$defs", {}).items()}
    return schema


def has_rule(kind: Any) -> bool:
    """Whether it holds a `Field`, a constraint or a validator, which only a model would enforce."""
    theirs = type(kind).__module__.startswith(("pydantic.", "annotated_types")) and not isinstance(kind, type)
    return theirs or any(map(has_rule, get_args(kind)))
