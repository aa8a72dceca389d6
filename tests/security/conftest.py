from tests.identity.conftest import agent, desk, issuer, new_agent, seen, session, sova  # noqa: F401
