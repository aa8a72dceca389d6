"""Nodes and web servers run in the test's own process."""

import functools
from contextlib import ExitStack

import pytest

from tests.directory.desk import CALLERS, at_desk
from tests.operations.conftest import authority, cli, mock, mocks, own_environment, own_folder, serve  # noqa: F401
from tests.peers.website import Website


@pytest.fixture
def start(serve):  # noqa: F811
    """Runs a node. A second run has the same data, unless it is given another `data`."""
    return functools.partial(at_desk, serve, callers=CALLERS, grpc=False, search={"model": "none"})


@pytest.fixture
def websites():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Website(*arguments, **options))


@pytest.fixture
def website(websites):
    return websites()
