"""Each test finds the database empty. Every test also checks that nothing failed inside Sova."""

import logging

import psycopg
import pytest

from sova.store.database import Database
from sova.store.schema import metadata
from tests.calls.conftest import agent, new_agent, seen, session, webhook  # noqa: F401
from tests.cluster.harness import Nodes
from tests.cluster.members import Members
from tests.store.conftest import postgres  # noqa: F401

EXPECTED = "the store cannot be written"
"""What a node logs when a test cuts it off."""


@pytest.fixture(scope="session")
def tables(postgres):  # noqa: F811
    """One database for all, since making and removing one takes longer than most tests do."""
    Database(location := postgres.new_database()).engine.dispose()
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
