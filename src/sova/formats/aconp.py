"""Descriptors of AConP, AGNTCY's Agent Connect Protocol. Each has one input and one output."""

from sova.formats import facts, schemas, whereabouts
from sova.formats.reader import Node
from sova.formats.registry import Format, Match
from sova.formats.writing import NO_VERSION, present, summary, uri
from sova.model.description import Description, Link, Skill
from sova.model.json import Object

_ANY_OBJECT = {"type": "object"}


def _recognise(descriptor: Node) -> Match:
    metadata = descriptor.peek("metadata")
    return (
        Match.MARKED if type(metadata) is dict and (Node(metadata).has("ref") or descriptor.has("specs")) else Match.NO
    )


def _read(descriptor: Node) -> list[Description]:
    metadata, specs = descriptor.child("metadata"), descriptor.child("specs")
    reference = metadata.child("ref")
    name = reference.required("name")
    reference.expect("version")
    metadata.expect("description")
    streaming = specs.child("capabilities").child("streaming")
    takes, gives = (None if it == _ANY_OBJECT else it or None for it in map(specs.object, ("input", "output")))
    return [
        Description(
            name,
            metadata.text("description"),
            reference.text("version"),
            skills=[Skill("run", name, input_schema=takes, output_schema=gives)] if takes or gives else [],
            streams=streaming.flag("values") | streaming.flag("custom"),
            identifier=descriptor.text("agent_id"),
            interfaces=whereabouts.given(descriptor, "aconp"),
            links=[Link(reference.url("url"))],
        )
    ]


def _schema(of_skills: list[Object | None]) -> Object:
    known = [schemas.portable(it) for it in of_skills if it]
    if not known or len(known) < len(of_skills):
        return dict(_ANY_OBJECT)
    return known[0] if len(known) == 1 else {"anyOf": known}


def _write(description: Description) -> Object:
    record = next((uri(it.url) for it in description.links if not it.media_type), "")
    reference = present({"name": description.name, "version": description.version or NO_VERSION, "url": record})
    return {
        "metadata": {"ref": reference, "description": summary(description)},
        "specs": {
            "capabilities": {"streaming": {"values": True}} if description.streams else {},
            "input": _schema([it.input_schema for it in description.skills]),
            "output": _schema([it.output_schema for it in description.skills]),
            "config": {},
        },
        **facts.field(description),
        **whereabouts.field(description, "aconp"),
    }


FORMAT = Format("AConP descriptor", _recognise, _read, _write)
