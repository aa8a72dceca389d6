import pytest

from tests.calls.conftest import agent, new_agent, seen, session, sova  # noqa: F401
from tests.topics.harness import Party


@pytest.fixture
def alice(sova, session):  # noqa: F811
    return Party(sova, session, "alice")


@pytest.fixture
def bob(sova, session):  # noqa: F811
    return Party(sova, session, "bob")
