import pytest

from tests.calls.conftest import agent, new_agent, seen, session, sova, webhook  # noqa: F401
from tests.peers.oidc import ScriptedIssuer

pytest.register_assert_rewrite("tests.identity.desk")

from tests.identity.desk import Desk  # noqa: E402


@pytest.fixture
def desk(sova, agent, session):  # noqa: F811
    return Desk(sova, agent, session)


@pytest.fixture
async def issuer():
    issuer = await ScriptedIssuer().start()
    yield issuer
    await issuer.close()
