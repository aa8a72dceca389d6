"""Keeps data that its sender has marked from agents that are not trusted with it."""

from sova.model.settings import BadSetting
from sova.security.guards.content import Content, Place
from sova.security.guards.guard import Guard, GuardSettings
from sova.security.guards.text import nodes
from sova.security.trust.levels import Level


class LabelsSettings(GuardSettings, frozen=True, kw_only=True):
    labels: tuple[str, ...]
    """Those that keep a message from an agent, in any case."""
    key: str = "labels"
    """The key in metadata under which senders put labels."""
    below: Level | None = "trusted"
    """It covers only agents that are trusted less than this."""
    checks: tuple[Place, ...] = ("messages",)
    """What it reads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.labels:
            raise BadSetting(("labels",), "name one or more")


class Labels(Guard[LabelsSettings]):
    """Each protocol nests a caller's metadata in its own way, so a label counts in any object."""

    takes = LabelsSettings

    async def check(self, content: Content) -> str:
        return await content.compute(lambda: self._find(content))

    def _find(self, content: Content) -> str:
        key, barred = self.settings.key, {it.casefold(): it for it in self.settings.labels}
        for given in (it[key] for it in nodes(content.value) if type(it) is dict and key in it):
            for label in given.split(",") if type(given) is str else given if type(given) is list else ():
                if type(label) is str and (found := barred.get(label.strip().casefold())):
                    return f"it is labelled {found!r}"
        return ""
