"""Published agents.json files, from the folder that SOVA_CORPUS names. Their URLs are never contacted.

The corpus lacks their sources, so each operation is stood in for by one that takes any field.
"""

from sova.model.errors import InvalidParams
from sova.protocols.openapi.documents import read_document
from sova.protocols.openapi.flows import Plan, Progress
from tests.formats.test_corpus import files  # noqa: F401
from tests.openapi.documents import api, compiled, operation


def sample(schema):
    """The least that a schema requires."""
    if schema.get("type", "object" if "properties" in schema else "") != "object":
        return ["AAAA"] if schema.get("type") == "array" else "AAAA"
    return {it: sample(schema.get("properties", {}).get(it, {})) for it in schema.get("required", ())}


def test_every_flow_makes_a_request_or_is_refused_with_its_name(files):  # noqa: F811
    made, refused = [], []
    for path in (it for it in files if it.parent.name == "agents-json"):
        description, (flows, sources) = read_document(path.read_bytes())
        for skill in description.skills:
            flow = flows[skill.id]
            paths = {f"/{it.operation}": {"post": operation(it.operation, body={})} for it in flow.actions}
            plan = Plan(flow, dict.fromkeys(sources, compiled(api(paths)).content))
            try:
                made.append(Progress(plan, sample(skill.input_schema or {"type": "object"}), frozenset()).request(0))
            except InvalidParams as error:
                refused.append(str(error))
                assert f"{flow.id!r} passes" in str(error)
            else:
                assert made[-1].path == f"/{flow.actions[0].operation}"
    assert len(made) > len(refused)
