"""Which of an agent's skills a caller's words are about, for protocols that negotiate. No I/O."""

from collections.abc import Sequence

from sova.model.description import Skill

MAX_CHARS = 4000
"""That are read of the words, and of each skill."""


def fitting(words: str, skills: Sequence[Skill]) -> list[Skill]:
    """Those that share the most words with them, if any shares one."""
    from sova.directory.search.text import terms

    wanted = terms(words[:MAX_CHARS]).keys()
    texts = (" ".join((it.id, it.name, *it.tags, it.description))[:MAX_CHARS] for it in skills)
    shared = [len(wanted & terms(it).keys()) for it in texts]
    most = max(shared, default=0)
    return [it for it, count in zip(skills, shared, strict=True) if count == most > 0]
