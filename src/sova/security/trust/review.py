"""What was accepted of an agent, what it says now, and whether that must wait for someone. No I/O."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sova.model import json
from sova.security.rights import EVERYTHING, covering
from sova.security.trust.provenance import Provenance
from sova.security.trust.settings import AcceptRule

Outline: TypeAlias = dict[str, list[str]]
"""What is reviewed of an agent, by aspect: `url`, `endpoints`, `skills`, `labels`, `key` and `signer`."""

_ANY_OF_A_SOURCE = AcceptRule(sources=EVERYTHING, changes=True)


class Review(Struct, omit_defaults=True):
    registrant: str = ""
    """The name of the caller who registered it. Empty for an agent of the operator's."""
    current: Outline | None = None
    """None until it has a description."""
    accepted: Outline | None = None
    rule: str = ""
    """The one that accepted it, if no admin did. It stays accepted only while some rule would."""
    rejected: bool = False


class Grounds(Struct, omit_defaults=True):
    """Why an entry has its level, or is held."""

    reason: str
    problems: Sequence[str] = ()
    """With its signatures and badges. These may name the agent's host."""
    version: str = ""
    """Of an entry that is under review: all that an admin is shown of it."""
    cleared: str = ""
    """The fingerprint of the description that calls may follow."""
    rejected: bool = False


def changes(accepted: Outline, current: Outline) -> list[str]:
    """The aspects that differ. Gaining a root's word is no change, and losing it is."""
    changed = [it for it in current if it != "signer" and current[it] != accepted.get(it)]
    if accepted.get("signer") and set(accepted["signer"]).isdisjoint(current["signer"]):
        changed.append("signer")
    return changed


def settled(
    review: Review, name: str, roots: Collection[str], rules: Mapping[str, AcceptRule], found: Provenance | None = None
) -> tuple[Review, str]:
    """The review after all that needs no admin, and why the entry is still held, if it is."""
    current, accepted = review.current, review.accepted
    if review.rejected:
        return review, "an admin has rejected it"
    if current is None:
        return review, "it has no description yet" if review.registrant else ""
    if accepted is None and not review.registrant:
        return replace(review, accepted=current), ""
    if found and found.accepted:
        rules = {f"sources.{found.source}.accept": _ANY_OF_A_SOURCE}
    fitting = {
        key: it for key, it in rules.items() if _fits(it, name, roots) and _came_by(it, review.registrant, found)
    }
    changed = changes(accepted, current) if accepted else []
    if accepted and not changed:
        if review.rule and not fitting:
            return review, f"the rule {review.rule!r} no longer accepts it"
        return replace(review, accepted=current, rule=review.rule and next(iter(fitting))), ""
    if rule := next((key for key, it in fitting.items() if it.changes or not accepted), ""):
        return replace(review, accepted=current, rule=rule), ""
    return review, f"it has changed its {' and '.join(changed)}" if changed else "it is new"


def _fits(rule: AcceptRule, name: str, roots: Collection[str]) -> bool:
    return bool(covering(rule.agents, name, None) and (not rule.roots or set(rule.roots).intersection(roots)))


def _came_by(rule: AcceptRule, registrant: str, found: Provenance | None) -> bool:
    """A condition on callers never holds for a discovered agent, nor one on sightings for a registered one."""
    if found is None:
        is_for_callers = registrant and not (rule.sources or rule.domains or rule.proofs)
        return bool(is_for_callers and (not rule.callers or covering(rule.callers, registrant, None)))
    return bool(
        not rule.callers
        and (not rule.sources or (found.source and covering(rule.sources, found.source, None)))
        and (not rule.domains or found.is_from(rule.domains))
        and set(rule.proofs).issubset(found.proofs)
    )


MAX_COMPARISONS = 1_000_000
"""Of lines. difflib takes quadratic time, so beyond this all that was and all that is are shown."""


def difference(review: Review) -> list[str]:
    """From what was accepted to what is there now, as a unified diff."""
    old, new = review.accepted or {}, review.current or {}
    before, after = _lines(_but_skills_of(old, new)), _lines(_but_skills_of(new, old))
    if len(before) * len(after) > MAX_COMPARISONS:
        return ["--- accepted", "+++ now", *(f"-{it}" for it in before), *(f"+{it}" for it in after)]
    return list(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))


def _but_skills_of(outline: Outline, other: Outline) -> Outline:
    same = set(other.get("skills", ()))
    return outline | {"skills": [it for it in outline.get("skills", ()) if it not in same]}


def _lines(outline: Outline) -> list[str]:
    lines = []
    for aspect, items in outline.items():
        for item in items:
            if aspect == "skills":
                its_id = json.encode(json.decode_trusted(item).get("id", "")).decode()
                lines += [f"skill {its_id}:{it}" for it in msgspec.json.format(item).split("\n")[1:-1]]
            else:
                lines.append(f"{aspect}: {item}")
    return [it if it.isprintable() else ascii(it)[1:-1] for it in lines]  # A model reads what a screen would not show.
