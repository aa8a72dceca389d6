"""A test that takes `store` or `location` runs once on SQLite and once on PostgreSQL."""

import pytest

from sova.store import Store
from tests.peers.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_location(request, tmp_path_factory):
    if request.param == "sqlite":
        return lambda: tmp_path_factory.mktemp("store") / "sova.db"
    return request.getfixturevalue("postgres").new_database


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture
async def store(location):
    store = Store(location)
    yield store
    await store.close()
