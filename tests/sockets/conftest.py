import pytest

from tests.calls.conftest import agent, alice, bob, new_agent, seen, served, session, sova, webhook  # noqa: F401

pytest.register_assert_rewrite("tests.sockets.ends")
