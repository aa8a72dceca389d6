"""Each test finds the database empty. Every test also checks that nothing failed inside Sova."""

import gc
import logging

import psycopg
import pytest

from sova.store import database
from sova.store.schema import metadata
from tests.calls.conftest import agent, new_agent, seen, session, webhook  # noqa: F401
from tests.cluster.harness import Nodes
from tests.cluster.members import Members
from tests.store.conftest import postgres  # noqa: F401

EXPECTED = "the store cannot be written"
"""What a node logs when a test cuts it off."""


class Statements(dict):
    """SQLAlchemy's compiled ones. Its keys begin with an engine's own dialect, and here all are of one kind."""

    def get(self, key, default=None):
        return super().get(key[1:], default)

    def __setitem__(self, key, compiled):
        super().__setitem__(key[1:], compiled)


STATEMENTS = Statements()


@pytest.fixture(scope="module", autouse=True)
def thrift():
    """Hundreds of nodes start in this process. They share what a real one pays for once."""
    engine_for, thresholds = database.postgresql_engine, gc.get_threshold()

    def engine(url):
        (made := engine_for(url)).update_execution_options(compiled_cache=STATEMENTS)
        return made

    gc.set_threshold(50_000, 3, 10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "postgresql_engine", engine)
        for name in ("PGSSLMODE", "PGGSSENCMODE"):
            patch.setenv(name, "disable")
        yield
    gc.set_threshold(*thresholds)


@pytest.fixture(scope="session")
def tables(postgres):  # noqa: F811
    """One database for all, since making and removing one takes longer than most tests do."""
    database.Database(location := postgres.new_database()).engine.dispose()
    return location


@pytest.fixture
def emptied(tables):
    with psycopg.connect(tables) as connection:
        connection.execute("; ".join(f'DELETE FROM "{it.name}"' for it in reversed(metadata.sorted_tables)))
    return tables


@pytest.fixture
async def nodes(postgres, emptied, tmp_path, session, seen, new_agent, caplog, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SOVA_SECRET", "the-secret-that-all-the-nodes-share")
    nodes = Nodes(postgres, emptied, tmp_path, session, seen)
    yield nodes
    await nodes.close()
    errors = [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR and it.name.startswith("sova")]
    assert not [it for it in errors if not it.getMessage().startswith(EXPECTED)]


@pytest.fixture
async def members(nodes):
    members = Members(nodes)
    yield members
    await members.close()
