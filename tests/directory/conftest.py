"""Nodes run in the test's own process. A test that takes `node` runs on SQLite and on PostgreSQL."""

import functools

import pytest

from tests.directory.desk import CALLERS, Desk, at_desk
from tests.operations.conftest import cli, mock, mocks, own_environment, own_folder, serve  # noqa: F401
from tests.search.conftest import model  # noqa: F401
from tests.store.conftest import location, new_location, postgres, store  # noqa: F401


@pytest.fixture
def start(serve):  # noqa: F811
    """Runs a node on SQLite. A second run has the same data."""
    return functools.partial(at_desk, serve, callers=CALLERS, grpc=False)


@pytest.fixture
def node(start, location):  # noqa: F811
    return functools.partial(start, store=location if isinstance(location, str) else "")


@pytest.fixture
async def desk(start) -> Desk:
    async with start() as desk:
        yield desk
