"""`topics:` in the config."""

from collections.abc import Collection, Iterator

from sova.model.settings import BadSetting, Duration, Settings, Size, check_name, suggest, within
from sova.security.filters import TopicFilter, check_topic


class Crossing(Settings, frozen=True, kw_only=True):
    topics: tuple[TopicFilter, ...]
    """Filters for the topics that cross, like "sensors/#"."""
    caller: str
    """The entry in `callers` whose rights decide which events cross."""

    def __post_init__(self) -> None:
        if not self.topics:
            raise BadSetting(("topics",), 'name a filter, like "sensors/#"')


class SubscriberSettings(Crossing, frozen=True, kw_only=True):
    agent: str
    """The agent that is sent each event as a task."""
    skill: str = ""
    """The skill that is called. Without it, an event's payload can choose one."""
    caller: str = ""
    """The entry in `callers` that reads the events and owns the tasks. By default, Sova itself."""


class BridgeSettings(Settings, frozen=True, kw_only=True):
    inbox: str = "sova/publish"
    """A message that bears a key and is sent to INBOX/TOPIC is published to TOPIC."""
    take: dict[str, Crossing] = {}
    """Messages at the broker that become events, by name."""
    give: dict[str, Crossing] = {}
    """Events that are sent to the broker, by name."""

    def __post_init__(self) -> None:
        with within("inbox"):
            TopicFilter.parse(f"{check_topic(self.inbox)}/#")
        for way, taken in (("take", [self.inbox_filter]), ("give", [])):
            for name, crossing in getattr(self, way).items():
                for it in crossing.topics:
                    if other := next(filter(it.overlaps, taken), None):
                        raise BadSetting((way, name), f"it overlaps {other}, so an event would cross twice; narrow it")
                    taken.append(it)

    @property
    def inbox_filter(self) -> TopicFilter:
        return TopicFilter.parse(f"{self.inbox}/#")


class TopicSettings(Settings, frozen=True, kw_only=True):
    retention: Duration = Duration(7 * 86400)
    """How long events are kept."""
    size: Size = Size(1 << 30)
    """The most that all topics' events may take. Past it the oldest go, whatever their topic."""
    backlog: Size = Size(256 << 20)
    """What may wait for one subscribed agent, or for the broker, before publishers to its topics are refused."""
    subscribers: dict[str, SubscriberSettings] = {}
    """Agents that are sent events as tasks, by name."""
    mqtt: BridgeSettings = BridgeSettings()
    """What crosses the broker that `mqtt` names."""

    def check(self, callers: Collection[str], *, has_broker: bool) -> None:
        """Against the rest of the config. Raises BadSetting."""
        if (self.mqtt.take or self.mqtt.give) and not has_broker:
            raise BadSetting(("mqtt",), "there is no broker; name one in `mqtt:` at the top of the file")
        for key, it in self._crossings():
            with within(*key):
                check_name(key[-1])
            if it.caller not in callers and (it.caller or key[0] == "mqtt"):
                advice = suggest(it.caller, list(callers)) if callers else "add it"
                raise BadSetting((*key, "caller"), f"`callers` has no such caller; {advice}")

    def _crossings(self) -> Iterator[tuple[tuple[str, ...], Crossing]]:
        yield from ((("subscribers", name), it) for name, it in self.subscribers.items())
        for way in ("take", "give"):
            yield from ((("mqtt", way, name), it) for name, it in getattr(self.mqtt, way).items())
