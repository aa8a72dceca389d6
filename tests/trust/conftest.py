"""Nodes run in the test's own process, and nothing may fail inside them."""

import functools
import logging

import pytest

from tests.directory.desk import LOOPBACK
from tests.operations.conftest import authority, cli, mock, mocks, own_environment, own_folder, serve  # noqa: F401
from tests.store.conftest import location, new_location, postgres  # noqa: F401
from tests.trust.parties import CALLERS, Issuer, Shelf, at_office


@pytest.fixture
def start(serve, caplog):  # noqa: F811
    """Runs a node. A second run has the same data."""
    yield functools.partial(at_office, serve, callers=CALLERS, grpc=False, egress=LOOPBACK)
    assert not [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR]


@pytest.fixture
def acme():
    return Issuer("acme-1")


@pytest.fixture
async def shelf():
    shelf = await Shelf().start()
    yield shelf
    await shelf.close()
