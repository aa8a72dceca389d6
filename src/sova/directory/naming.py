"""Naming an agent after its title, so that it gets the same name whenever it is added. No I/O."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence

from sova.directory.definition import Definition, description_of
from sova.model import json
from sova.model.description import Description
from sova.model.ids import derived_id, digest, slug
from sova.store.records import AgentRecord

MAX_NUMBER = 9
"""Further agents of one title are told apart by a digest, so that naming one looks at a few entries only."""


def identities(found: Sequence[Description], origin: str) -> Iterator[str]:
    """For each agent in a document, what outlasts an edit. `origin` is where the document is kept, if that is known."""
    if origin and len(found) == 1:
        yield derived_id(content=json.encode(origin))
        return
    seen: Counter[bytes] = Counter()
    for it in found:
        places = [*(way.url for way in it.interfaces), *(link.url for link in it.links), *(p.name for p in it.packages)]
        place = next(filter(None, places), "")
        marks = json.encode([origin, it.format, it.name, it.identifier, it.provider, place])
        seen[marks] += 1
        # A title alone does not show that two documents are of one agent.
        yield derived_id(str(seen[marks]), content=marks if origin or it.identifier or place else bytes(it.original))


def names_for(definition: Definition, shown: Description | None = None) -> list[str]:
    """From the title that callers see, because the agent's own may be its address."""
    shown = shown or (definition.described and definition.shown(definition.described))
    base = slug(shown.name if shown else "")
    numbered = (f"{base}-{number}" for number in range(2, MAX_NUMBER + 1))
    digests = [digest(content=definition.described.original)] if definition.described else []
    return [base, *numbered, *(f"{base}-{it.hex()[:12]}" for it in [*digests, digest(definition.identity)])]


def choose(
    names: list[str],
    definition: Definition,
    records: Mapping[str, AgentRecord],
    *,
    served: Container[str],
    awaited: Collection[str] = (),
) -> str:
    """The name that the agent had, or else the first that no other has or is about to take back, or else the last.

    `awaited` are the identities of agents from the command line that have yet to answer.
    """
    own, free = [], []
    for name in names:
        record = records.get(name)
        taken = name in served or (record is not None and record.source == "api")
        if record and not record.owner and (not taken or record.source == definition.source == "api"):
            if _is_copy(definition, record):
                return name
            if _is_revision(definition, record):
                own.append(name)
        if not taken and not (record and record.identity in awaited):
            free.append(name)
    return (own or free or names[-1:])[0]


def _is_copy(definition: Definition, record: AgentRecord) -> bool:
    """The very same document, from wherever it has been moved to."""
    it = definition.described
    return it is not None and not (definition.resident or record.resident) and it.original == record.original


def _is_revision(definition: Definition, record: AgentRecord) -> bool:
    """A file that keeps neither its title, its summary nor its addresses has been reused for another agent."""
    if record.identity != definition.identity:
        return False
    if definition.resident or (whole := definition.described) is None or (before := description_of(record)) is None:
        return True
    now = definition.shown(whole)
    return (
        now.name == before.name
        or now.description == before.description != ""
        or (any(it.url for it in whole.interfaces) and json.encode(whole.interfaces) == record.interfaces)
    )
