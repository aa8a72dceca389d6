import pytest

from tests.calls.conftest import *  # noqa: F403

pytest.register_assert_rewrite("tests.files.shelf")

from tests.files.shelf import Shelf  # noqa: E402


@pytest.fixture
def hers(sova, session, alice):
    return Shelf(sova, session, alice.headers)


@pytest.fixture
def his(sova, session, bob):
    return Shelf(sova, session, bob.headers)
