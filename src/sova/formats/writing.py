"""What the writers share: stand-ins for required fields that a description lacks, and tidying."""

import re
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from sova.model.description import Description, Interface, Skill
from sova.model.ids import slug
from sova.model.json import Object

NOWHERE = "https://agent.invalid/"
"""For a format that requires an endpoint. RFC 2606 reserves the name, so it leads nowhere."""
NO_VERSION = "0.0.0"

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^#]+(#[^#]*)?")


def present(fields: Object) -> Object:
    """Without the fields that are empty."""
    return {key: value for key, value in fields.items() if value}


def uri(text: str) -> str:
    """The text as an absolute URI, or nothing if it cannot be one."""
    escaped = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe="%:/?#@!$&'()*+,;=[]")
    try:
        parts = urlsplit(escaped)
        _ = parts.port
    except ValueError:
        return ""
    is_whole = parts.hostname or parts.scheme not in ("http", "https")
    return escaped if is_whole and _URI.fullmatch(escaped) and not re.search(r"[\[\]]", "".join(parts[2:])) else ""


def host(url: str) -> str:
    return urlsplit(uri(url)).hostname or ""


def domain(description: Description) -> str:
    """The publisher's, for formats whose identifiers need one."""
    urls = [description.provider.url] if description.provider else []
    urls += [it.url for it in description.interfaces] + [it.url for it in description.links]
    return next((it for it in map(host, urls) if re.fullmatch(r"[a-z0-9.-]{1,100}", it)), host(NOWHERE))


def endpoint(description: Description, *preferred: str) -> Interface:
    """The one to name where a format has room for only one."""
    usable = [it for it in description.interfaces if it.url]
    return min(usable, key=lambda it: it.protocol not in preferred, default=Interface(NOWHERE))


def summary(description: Description) -> str:
    return description.description if description.description.strip() else description.name


def publisher(description: Description) -> str:
    return description.provider.organization if description.provider else ""


def keyed(skills: Sequence[Skill]) -> list[Skill]:
    """The skills, each with an id of its own."""
    taken: dict[str, Skill] = {}
    for index, skill in enumerate(skills, 1):
        key = skill.id if skill.id.strip() else slug(skill.name)
        while key in taken:
            key += f"-{index}"
        taken[key] = replace(skill, id=key)
    return list(taken.values())


def about(skill: Skill) -> str:
    return next((it for it in (skill.description, skill.name) if it.strip()), skill.id)
