from tests.acp.conftest import a2a, agent, alice, bob, canned, http, new_agent, seen, serve, served, session, sova  # noqa: F401
from tests.calls.conftest import webhook  # noqa: F401
