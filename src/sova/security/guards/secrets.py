"""Keeps keys and tokens from agents that are not trusted with them."""

from sova.model.settings import BadSetting, within
from sova.security.guards.content import Content, Place
from sova.security.guards.guard import Guard, GuardSettings, Means
from sova.security.guards.patterns import Pattern, Patterns
from sova.security.trust.levels import Level

SHAPES = Patterns(
    {
        "a private key": r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1\w{20}",
        "one of Sova's keys": r"\bsova_[\w-]{43}(?:[^\w-]|$)",
        "a JSON Web Token": r"eyJ[\w-]{8,}\.eyJ[\w-]{8}",
        "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{40}",
        "a GitLab token": r"glpat-[\w-]{20}",
        "a Slack token": r"xox[abeprs]-\d[A-Za-z0-9-]{15}|hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
        "a Google key": r"\b(?:AIza[\w-]{35}|ya29\.[\w-]{30}|GOCSPX-[\w-]{28})",
        "a Stripe key": r"[sr]k_live_[A-Za-z0-9]{20}",
        "a model provider's key": (
            r"\b(?:sk-(?:ant|proj|svcacct|admin|or)-[\w-]{32}|sk-[A-Za-z0-9]{32}|hf_[A-Za-z]{34})"
        ),
        "a package registry's token": r"\b(?:npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{40})",
        "an Azure storage key": r"AccountKey=[A-Za-z0-9+/]{86}==",
        "a URL with a password": r"[a-z]://[^\s/:@\x22'<>]*:[^\s/@\x22'<>${*][^\s/@\x22'<>]{5,}@\w",
    }
)


class SecretsSettings(GuardSettings, frozen=True, kw_only=True):
    below: Level | None = "trusted"
    """It covers only agents that are trusted less than this."""
    checks: tuple[Place, ...] = ("messages",)
    """What it reads."""
    patterns: dict[str, Pattern] = {}
    """Patterns of your own in RE2's syntax, by the name that a finding gives."""
    known: bool = True
    """False leaves out the well-known shapes of keys and tokens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, pattern in self.patterns.items():
            with within("patterns", name):
                if pattern.occurs_in(b""):
                    raise ValueError("this matches empty text, and so everything; use + in place of *")
        if not (self.known or self.patterns):
            raise BadSetting(("known",), "without the well-known shapes, give `patterns`")


class Secrets(Guard[SecretsSettings]):
    takes = SecretsSettings

    def __init__(self, settings: SecretsSettings, means: Means) -> None:
        super().__init__(settings, means)
        self._own = {f"a match for the pattern {name!r}": it for name, it in settings.patterns.items()}
        if means.keys:
            self._own["one of Sova's keys"] = Pattern.any_of(means.keys)

    async def check(self, content: Content) -> str:
        return await content.compute(lambda: self._find(content))

    def _find(self, content: Content) -> str:
        text, files = content.read()
        whole = b"\n".join([text, *files])
        found = next(SHAPES.found_in(whole), "") if self.settings.known else ""
        found = found or next((name for name, it in self._own.items() if it.occurs_in(whole)), "")
        return found and f"it holds {found}"
