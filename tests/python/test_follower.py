import random

import pytest

from sova.model.content import Artifact, Part
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, Task
from sova.sdk.follower import Follower


@pytest.mark.parametrize("seed", range(20))
def test_each_chunk_is_told_once_whatever_a_resumed_stream_starts_with(seed):
    """A snapshot may be ahead of the reader, or, if chunks were lost in a crash, behind it."""
    chance, parts = random.Random(seed), [Part(text=str(number)) for number in range(30)]
    updates, at = [Task(Status(State.WORKING), "t")], 0
    while at < len(parts):
        if at and chance.random() < 0.3:
            at = max(1, at + chance.randint(-3, 3))
            updates.append(Task(Status(State.WORKING), "t", artifacts={"a": Artifact("a", parts[:at])}))
        else:
            updates.append(ArtifactUpdate(Artifact("a", [parts[at]]), append=at > 0))
            at += 1
    follower = Follower()
    assert [part for update in updates for news in follower.news(update) for part in news.parts] == parts
