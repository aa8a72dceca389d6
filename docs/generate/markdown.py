"""The little Markdown that the pages need."""

import re
from collections.abc import Iterable, Sequence


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without its empty columns, but for the last. With no rows, it is empty."""
    rows = list(rows)
    used = [at for at in range(len(head)) if at == len(head) - 1 or any(row[at] for row in rows)]

    def line(cells: Sequence[str]) -> str:
        return "|" + "".join(f" {one_line(cells[at])} |".replace("  |", " |") for at in used)

    escaped = ([it.replace("|", r"\|") for it in row] for row in rows)
    return "\n".join([line(head), "|" + "---|" * len(used), *map(line, escaped)]) if rows else ""


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def codes(words: Iterable[object]) -> str:
    return ", ".join(f"`{it}`" for it in words)


def anchor(heading: str) -> str:
    """As GitHub makes them."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def link(text: str, heading: str) -> str:
    return f"[{text}](#{anchor(heading)})"
