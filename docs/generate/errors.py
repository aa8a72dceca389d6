"""Every reason that Sova gives, from the classes that declare one."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import sova
from docs.generate.markdown import table
from sova.discovery.directories import serving
from sova.model.errors import AgentFault, CallerFault, SovaError, Unavailable
from sova.net.asgi import status_of

_INTRO = """\
Every error has a **reason**, which is the same in each protocol, in the log and in metrics, and a message.
Under `/api` it comes as `{"error": {"reason": ..., "message": ...}}`, with the HTTP status below. Each protocol has its
own form, which is on [its page](../protocols.md). In Python it is the `reason` of a `sova.SovaError`."""
_BRANCHES = {
    CallerFault: ("The request is wrong", "Sending it again will not help. In Python these are a `sova.CallerFault`."),
    Unavailable: (
        "Sova or the agent is unavailable",
        "The same request may be sent again, after `Retry-After`. In Python these are a `sova.Unavailable`.",
    ),
    AgentFault: (
        "The agent may have acted",
        "Most of these end a task as failed, with the reason in its `metadata.sova.reason`; see [tasks](../tasks.md).",
    ),
    SovaError: ("Others", ""),
}


def page() -> Iterator[str]:
    left = declared()
    yield from ("# Errors", _INTRO)
    for branch, (title, about) in _BRANCHES.items():
        kinds = [left.pop(reason) for reason, it in sorted(left.items()) if issubclass(it, branch)]
        yield from (f"## {title}", about)
        yield table(("Reason", "HTTP", "Meaning"), map(_row, kinds))
    yield "## Only from the Python client"
    yield table(("Reason", "Meaning"), ((f"`{it.reason}`", it.__doc__) for it in (sova.TaskFailed, sova.TaskTimeout)))


def declared() -> dict[str, type[SovaError]]:
    """Of two classes with one reason, the one whose module is first by name."""
    root, found = Path(sova.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        if ', reason="' in path.read_text("utf-8"):
            module = import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            for it in vars(module).values():
                if isinstance(it, type) and issubclass(it, SovaError) and "reason" in vars(it):
                    found.setdefault(it.reason, it)
    return found


def _row(kind: type[SovaError]) -> tuple[str, ...]:
    error = kind.__new__(kind)
    own = (it for base, it in serving._STATUS.items() if issubclass(kind, base) and base is not AgentFault)
    return f"`{kind.reason}`", str(next(own, status_of(error))), kind.__doc__ or ""
