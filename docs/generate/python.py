"""What `import sova` offers, with signatures as the source has them."""

import ast
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from enum import Enum
from itertools import zip_longest
from typing import Any

import sova
from docs.generate.markdown import codes, link, one_line

_INTRO = """\
All that `import sova` offers. [Python](../python.md) shows it in use, and
[writing a protocol](../how-to/write-a-protocol.md) has what `sova.plugin` offers."""
_TWINS = {"Client": "AsyncClient", "Stream": "AsyncStream", "Subscription": "AsyncSubscription"}
Function = ast.FunctionDef | ast.AsyncFunctionDef


def page() -> Iterator[str]:
    names = sorted(sova.__all__, key=str.lower)
    yield from ("# Python API", _INTRO, ", ".join(link(f"`{it}`", it) for it in names))
    for name in names:
        thing = getattr(sova, name)
        yield f"## {name}"
        yield from _class(thing) if inspect.isclass(thing) else _function(_source(thing))
    yield from ("## Keyword options", "These are what `Unpack[...]` stands for above. Each is optional.")
    for kind in dict.fromkeys(it for name in names for it in _unpacked(getattr(sova, name))):
        yield from (f"### {kind.__name__}", _bases(kind), "\n".join(_members(kind).values()))


@functools.cache
def _module(name: str) -> dict[str, Any]:
    """Of overloads, the last is the function itself."""
    return {getattr(it, "name", ""): it for it in ast.parse(inspect.getsource(sys.modules[name])).body}


def _source(thing: Any) -> Any:
    return _module(thing.__module__)[thing.__name__]


def _function(node: Function) -> Iterator[str]:
    yield from (f"`sova.{_signature(node, node.name)}`", *_paragraphs(ast.get_docstring(node)))


def _class(kind: type) -> Iterator[str]:
    node = _source(kind)
    made = next((it for it in node.body if getattr(it, "name", "") == "__init__"), None)
    if made and _is_made_by_users(kind):
        yield f"`sova.{_signature(made, kind.__name__).removesuffix(' -> None')}`"
    yield from (*_paragraphs(ast.get_docstring(node)), _bases(kind))
    if issubclass(kind, Enum):
        yield f"One of {codes(it.value for it in kind)}. It compares equal to that text."
        return
    if twin := _TWINS.get(kind.__name__):
        closing = ", and with `close` for `aclose`" * hasattr(kind, "close")
        yield f"It is {link(f'`{twin}`', twin)} without `async` and `await`{closing}."
        return
    hidden = [it for it in kind.__mro__ if it.__module__.startswith("sova.") and (it is kind or not _is_public(it))]
    yield "\n".join({name: line for it in reversed(hidden) for name, line in _members(it).items()}.values())


def _is_made_by_users(kind: type) -> bool:
    return kind.__name__.endswith(("Client", "Connector", "File"))


def _is_public(kind: type) -> bool:
    return kind.__name__ in sova.__all__


def _bases(kind: type) -> str:
    if hasattr(kind, "__total__"):  # A TypedDict forgets its bases.
        bases = [it.id for it in _source(kind).bases if it.id != "TypedDict"]
        return f"Those of {link(f'`{bases[0]}`', bases[0])}, and:" if bases else ""
    public = [link(f"`{it.__name__}`", it.__name__) for it in kind.__bases__ if _is_public(it)]
    return f"It is a {public[0]}." if public else ""


def _members(kind: type) -> dict[str, str]:
    found = {}
    for name, written, about in _declared(kind.__name__, _source(kind).body):
        if not name.startswith("_"):
            found[name] = f"- `{written}`" + (f": {one_line(about)}" if about else "")
    return found


def _declared(owner: str, body: list[ast.stmt]) -> Iterator[tuple[str, str, str | None]]:
    for node, after in zip_longest(body, body[1:]):
        about = after.value.value if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant) else ""
        match node:
            case ast.FunctionDef(name="__init__"):
                yield from _declared(owner, node.body)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                marks = " ".join(map(ast.unparse, node.decorator_list))
                called = f"{owner}.{node.name}" if "classmethod" in marks else node.name
                written = f"{node.name}: {_text(node.returns)}" if "property" in marks else _signature(node, called)
                yield node.name, written, ast.get_docstring(node)
            case ast.AnnAssign(target=ast.Name(id=name) | ast.Attribute(attr=name)):
                yield name, f"{name}: {_text(node.annotation)}", about
            case ast.Assign(targets=[target]):
                yield from ((it.attr, it.attr, about) for it in ast.walk(target) if isinstance(it, ast.Attribute))


def _signature(node: Function, name: str) -> str:
    parameters = re.sub(r"^(self|cls)\b(, /)?(, )?", "", ast.unparse(node.args))
    parameters = re.sub(r"(?<=[\w\]])=", " = ", parameters).replace("'", '"')
    prefix = "await " if isinstance(node, ast.AsyncFunctionDef) else ""
    return f"{prefix}{name}({parameters}) -> {_text(node.returns)}"


def _text(annotation: Any) -> str:
    return annotation.value if type(getattr(annotation, "value", None)) is str else ast.unparse(annotation)


def _paragraphs(text: str | None) -> list[str]:
    return [one_line(it) for it in (text or "").split("\n\n")]


def _unpacked(thing: Any) -> Iterator[type]:
    names = vars(sys.modules[thing.__module__])
    return (names[it] for it in re.findall(r"Unpack\[(\w+)\]", ast.unparse(_source(thing))))
