"""What a check reports, and running many checks side by side."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from sova.model.errors import SovaError

Level: TypeAlias = Literal["ok", "note", "warning", "problem"]
"""A problem keeps something from working. A warning is a risk, or trips only some. A note is what was not checked."""

AT_ONCE = 64
"""Checks, so that a config with thousands of agents stays within the usual 1,024 descriptors."""
BROKEN = "the check itself failed"
MAX_TEXT = 400
"""Characters, since a finding may quote an agent."""


class Finding(Struct, frozen=True):
    level: Level
    text: str
    remedy: str = ""
    subject: str = ""
    """A setting's key, or the part of an agent. By default, that of its check."""


Findings: TypeAlias = AsyncIterator[Finding]


def ok(text: str, *, subject: str = "") -> Finding:
    return Finding("ok", text, "", subject)


def note(text: str, remedy: str = "", *, subject: str = "") -> Finding:
    return Finding("note", text, remedy, subject)


def warning(text: str, remedy: str, *, subject: str = "") -> Finding:
    return Finding("warning", text, remedy, subject)


def problem(text: str, remedy: str, *, subject: str = "") -> Finding:
    return Finding("problem", text, remedy, subject)


def failure(error: Exception | str, remedy: str, *, subject: str = "") -> Finding:
    """Sova's errors end with the way out, after a semicolon. `remedy` is for one that has none."""
    text, _, own = (str(error) or "it does not answer").partition("; ")
    return problem(text, own or remedy, subject=subject)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


async def only(finding: Finding) -> Findings:
    yield finding


class Check(NamedTuple):
    subject: str
    findings: Findings
    remedy: str = "check its address, and that it is running"
    """For when it fails or runs out of time."""


async def run(checks: Iterable[Check], *, patience: float) -> list[Finding]:
    """In the order of the checks. Each has `patience` seconds, and what it had found by then stands."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def one(check: Check) -> list[Finding]:
        found = []
        try:
            async with turns, asyncio.timeout(patience):
                async for it in check.findings:
                    found.append(it)
        except TimeoutError:
            found.append(problem("it does not answer in time", f"{check.remedy}; if it is only slow, raise --timeout"))
        except (SovaError, OSError) as error:
            found.append(failure(error, check.remedy))
        except Exception as error:  # noqa: BLE001 - the check ends here, and the others still count
            found.append(problem(f"{BROKEN}: {type(error).__name__}", "report this to Sova's maintainers"))
        return [tidied(it, check.subject) for it in found]

    return [it for found in await asyncio.gather(*map(one, checks)) for it in found]


def tidied(finding: Finding, subject: str = "") -> Finding:
    """On one line each, so that an agent's words cannot pass for another finding."""
    texts = (finding.text, finding.remedy, finding.subject or subject)
    lines = (" ".join(it.encode(errors="replace").decode().split()) for it in texts)
    return Finding(finding.level, *(it if len(it) <= MAX_TEXT else it[: MAX_TEXT - 1] + "…" for it in lines))
