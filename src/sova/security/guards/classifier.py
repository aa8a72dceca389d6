"""Asks the operator's own classifier, over HTTP."""

import asyncio
from typing import Literal

from yarl import URL

from sova.model import json
from sova.model.errors import SovaError
from sova.model.settings import BadSetting, Duration
from sova.net.address import HttpUrl
from sova.net.client import Route
from sova.security.guards.content import Content, Place
from sova.security.guards.guard import CannotCheck, Guard, GuardSettings, Means

MAX_ANSWER = 1 << 20
_JSON = {"Content-Type": "application/json", "Accept": "application/json"}


class ClassifierSettings(GuardSettings, frozen=True, kw_only=True):
    url: HttpUrl
    """Where the text is posted."""
    key: str = ""
    """Sent to the classifier as a bearer token."""
    timeout: Duration = Duration(2)
    """For its answer. Past this the content could not be checked."""
    checks: tuple[Place, ...] = ("messages", "results", "descriptions")
    """What it reads."""
    action: Literal["flag", "block"] = "flag"
    """What a finding leads to."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.key.isascii() and self.key.strip().isprintable()):
            raise BadSetting(("key",), "expected one line of ASCII")


class Classifier(Guard[ClassifierSettings]):
    takes = ClassifierSettings

    def __init__(self, settings: ClassifierSettings, means: Means) -> None:
        super().__init__(settings, means)
        self._url, key = URL(settings.url), settings.key.strip()
        self._route = Route(self._url.__eq__, {"Authorization": f"Bearer {key}"} if key else {})

    async def check(self, content: Content) -> str:
        if not (body := await content.compute(lambda: _question(content))):
            return ""
        try:
            async with asyncio.timeout(self.settings.timeout):
                asking = self.means.client.request("POST", self._url, self._route, _JSON, body, redirects=0)
                with await asking as response:
                    if response.status != 200:
                        raise CannotCheck(f"the classifier answered with status {response.status}")
                    answer = json.decode(await response.read(MAX_ANSWER))
        except TimeoutError:
            raise CannotCheck(f"the classifier did not answer within {self.settings.timeout:g} seconds") from None
        except SovaError as error:
            raise CannotCheck(f"the call to the classifier failed with {error.reason}") from None
        if type(answer) is not dict or type(answer.get("flagged")) is not bool:
            raise CannotCheck("the classifier's answer has no `flagged` that is true or false")
        return "the classifier objects to it" if answer["flagged"] else ""


def _question(content: Content) -> bytes:
    text = content.read().text
    return text and json.encode({"in": content.place, "agent": content.agent.name, "text": text.decode()})
