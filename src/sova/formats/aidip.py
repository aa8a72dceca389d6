"""Agent metadata of AIDIP (draft-cui-ai-agent-discovery-invocation)."""

from urllib.parse import urlsplit

from sova.formats import calling, facts, schemes
from sova.formats.reader import Node
from sova.formats.registry import Format, Match, read_as
from sova.formats.writing import NO_VERSION, about, domain, endpoint, keyed, present, publisher, summary, uri
from sova.model import json
from sova.model.description import Description, Interface, Provider, Skill
from sova.model.ids import derived_id
from sova.model.json import Object

INVOKE = "invoke"
"""The one operation of an agent that has no skills."""
SELECTOR = "operation"


def _recognise(agent: Node) -> Match:
    if agent.has("endpoint") and agent.has("operations", "inputs"):
        return Match.MARKED
    is_like = agent.has("operations") or (agent.has("endpoint") and agent.has("name", "id"))
    return Match.SHAPED if is_like and not agent.has("skills", "tools") else Match.NO


def _read(agent: Node) -> list[Description]:
    name, vendor = agent.required("name"), agent.text("publisher")
    agent.expect("id", "description", "version", "endpoint")
    operations = agent.children("operations", keyed="name") or ([agent] if agent.has("inputs") else [])
    skills = [_skill(it) for it in operations]
    known = {it.id for it in skills}
    return [
        Description(
            name,
            agent.text("description"),
            agent.text("version"),
            Provider(vendor) if vendor else None,
            skills=skills,
            identifier=agent.text("id"),
            tags=agent.texts("tags") + [it for it in agent.texts("capabilities") if it not in known],
            interfaces=[Interface(agent.url("endpoint"), agent.text("x-sova-protocol") or "http")],
            authentication=list(schemes.read_one(agent.child("authentication", short="type"))),
        )
    ]


def _skill(operation: Node) -> Skill:
    name = operation.text("name")
    examples = []
    for example in operation.children("examples", short="input"):
        if given := example.peek("input"):
            example.skip("input")
            examples.append(given if type(given) is str else json.encode(given).decode())
    takes, gives = operation.object("inputs") or None, operation.object("outputs") or None
    return Skill(name, name, operation.text("description"), examples=examples, input_schema=takes, output_schema=gives)


def callable_form(agent: Object) -> Object:
    """As OpenAPI if it is invoked as AIDIP has it. Where there are several operations, each takes its own name."""
    [described] = read_as("aidip", Node(agent))
    if not described.interfaces or described.interfaces[0].protocol != "http":
        return agent
    parts, skills = urlsplit(uri(described.interfaces[0].url)), keyed(described.skills) or [Skill(INVOKE)]
    path, paths = f"{parts.path or '/'}?{parts.query}".removesuffix("?"), {}
    for index, skill in enumerate(skills):
        takes = {"type": "object"} | (skill.input_schema or {})
        if len(skills) > 1:
            known = Node(takes)
            takes["properties"] = (known.object("properties") or {}) | {SELECTOR: {"enum": [skill.id]}}
            takes["required"] = [SELECTOR, *(it for it in known.texts("required") if it != SELECTOR)]
        # A path holds one POST. A fragment tells them apart, and is never sent.
        paths[f"{path}#{index}"] = {"post": calling.operation(skill.id, skill.description, takes, skill.output_schema)}
    described.interfaces = [Interface(f"{parts.scheme}://{parts.netloc}")]
    return calling.as_openapi(described, agent, paths)


def _write(description: Description) -> Object:
    where, skills = endpoint(description, "http"), keyed(description.skills)
    hints = [
        present({"type": it.scheme.replace("apikey", "api_key"), "name": it.name, "in": it.location})
        for it in description.authentication
    ]
    operations = [
        {"name": it.id, "description": about(it), "inputs": it.input_schema or {}, "outputs": it.output_schema or {}}
        | present({"examples": [{"input": example} for example in it.examples]})
        for it in skills or [Skill(INVOKE, description=summary(description))]
    ]
    return {
        "id": description.identifier or derived_id("aidip", domain(description), content=description.name.encode()),
        "name": description.name,
        "description": summary(description),
        "version": description.version or NO_VERSION,
        "publisher": publisher(description) or "unknown",
        "capabilities": [it.id for it in skills],
        "tags": list(description.tags),
        "endpoint": where.url,
        "operations": operations,
        **present(
            {"authentication": hints and hints[0], "x-sova-protocol": where.protocol != "http" and where.protocol}
        ),
        **facts.field(description),
    }


FORMAT = Format("AIDIP agent metadata", _recognise, _read, _write)
