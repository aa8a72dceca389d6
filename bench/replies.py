"""Read a reply, blocking or streamed, down to the task that it describes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bench import Failure
from bench.calls import COMPLETED, Call, Json


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    state: str
    text: str  # Of all its artifacts.
    reason: str | None  # Why Sova failed it.

    def answers(self, call: Call) -> bool:
        return self.state == COMPLETED and self.text == call.answer

    def check(self, call: Call) -> None:
        if not self.answers(call):
            raise Failure(
                f"expected a completed task with {len(call.answer):,} characters of artifact, but {self.id} "
                f"is {self.state} (reason: {self.reason}) with {len(self.text):,}: {self.text[:80]!r}"
            )


def sse_data(body: bytes) -> Iterator[bytes]:
    """The data of each event. Every server measured here puts an event's JSON on one line."""
    return (line[5:] for line in body.splitlines() if line.startswith(b"data:"))


def fold(events: Iterable[Json]) -> Task:
    """Apply A2A 1.0 stream events, of which the first must be a task. A blocking reply is one such event."""
    task: Json | None = None
    parts: dict[str, list[Json]] = {}
    for event in events:
        if "task" in event:
            task = event["task"]
            parts = {artifact["artifactId"]: artifact["parts"] for artifact in task.get("artifacts", ())}
        elif task is None:
            break
        elif update := event.get("artifactUpdate"):
            artifact = update["artifact"]
            if update.get("append"):
                parts[artifact["artifactId"]] += artifact["parts"]
            else:
                parts[artifact["artifactId"]] = artifact["parts"]
        else:
            task["status"] = event["statusUpdate"]["status"]
    if task is None:
        raise ValueError("the reply does not begin with a task")
    return Task(
        id=task["id"],
        state=task["status"]["state"],
        text="".join(part["text"] for artifact in parts.values() for part in artifact),
        reason=task.get("metadata", {}).get("sova", {}).get("reason"),
    )
