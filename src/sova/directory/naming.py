"""Naming an agent after its title, so that it gets the same name whenever it is added. No I/O."""

from collections.abc import Collection, Container, Mapping

from sova.directory.definition import Definition
from sova.model.ids import digest, slug
from sova.store.records import AgentRecord

MAX_NUMBER = 9
"""Further agents of one title are told apart by a digest, so that naming one looks at a few entries only."""


def names_for(title: str, definition: Definition) -> list[str]:
    base = slug(title)
    numbered = (f"{base}-{number}" for number in range(2, MAX_NUMBER + 1))
    return [base, *numbered, f"{base}-{digest(definition.identity).hex()[:12]}"]


def choose(
    names: list[str],
    definition: Definition,
    records: Mapping[str, AgentRecord],
    *,
    served: Container[str],
    awaited: Collection[str] = (),
) -> str:
    """The name that the agent had, or else the first that no other has or is about to take back, or else the last.

    `awaited` are the URLs of agents from the command line that have yet to answer.
    """
    identity, free = definition.identity, []
    for name in names:
        record = records.get(name)
        taken = name in served or (record is not None and record.source == "api")
        if record and record.identity == identity and (not taken or record.source == definition.source == "api"):
            return name
        if not taken and not (record and record.identity in awaited):
            free.append(name)
    return free[0] if free else names[-1]
