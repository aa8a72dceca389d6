"""What a model is told of an agent: enough to call it, and little more."""

import re
from collections.abc import Sequence

from sova.formats.reader import clipped
from sova.model.description import Description, Skill
from sova.model.json import Object
from sova.protocols.mcp.wire.content import as_json

MAX_SKILLS = 8
"""Of one agent in a search. Those that share the most words with the query are given in full, and the rest by name."""
MAX_NAMED = 200
MAX_TEXT = 1_000


def agent(name: str, about: Description, query: str, *, callable: bool) -> Object:
    skills = _ranked(about.skills, query)
    summary = {"name": name, "description": clipped(about.description or about.name, MAX_TEXT)}
    others = [it.id or it.name for it in skills[MAX_SKILLS : MAX_SKILLS + MAX_NAMED]]
    return (
        summary
        | {"skills": list(map(_skill, skills[:MAX_SKILLS]))}
        | ({"other_skills": others} if others else {})
        | ({} if callable else {"callable": False})
    )


def in_words(about: Description) -> str:
    skills = [as_json(_skill(it)) for it in about.skills[:MAX_NAMED]]
    return "\n".join([clipped(about.description or about.name, MAX_TEXT), *(["Skills:", *skills] if skills else [])])


def _skill(skill: Skill) -> Object:
    summary = {"skill": skill.id or skill.name, "description": clipped(skill.description or skill.name, MAX_TEXT)}
    return summary if skill.input_schema is None else summary | {"input_schema": skill.input_schema}


def _ranked(skills: Sequence[Skill], query: str) -> Sequence[Skill]:
    """One that the query names comes first, so any skill's schema can be had."""
    if len(skills) <= MAX_SKILLS:
        return skills
    wanted, named = _words(query), query.split()
    return sorted(skills, key=lambda it: (it.id not in named, -len(wanted & _words(f"{it.id} {it.description}"))))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{3,}", text[:MAX_TEXT].lower()))
