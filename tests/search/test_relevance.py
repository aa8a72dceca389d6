import os
from pathlib import Path

import pytest

from bench.relevance import Dataset, quality, sova


@pytest.mark.parametrize(("name", "floor"), [("toole", 0.69), ("stabletoolbench", 0.82)])
def test_relevance_on_public_sets(model, name, floor):
    if not os.environ.get("SOVA_CORPUS"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set SOVA_CORPUS to the folder that holds search/")
    dataset = Dataset.read(Path(os.environ["SOVA_CORPUS"], "search", name))
    ndcg, _, _, unanswered = quality(dataset, sova(dataset.entries.values(), model))
    assert ndcg >= floor
    assert unanswered < 0.02
