"""`/api/agents/{name}/login`, for admins: signing the node in to an agent that takes OAuth."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter
from pydantic import BaseModel, Field
from yarl import URL

from sova.api.oauth_client import document_url
from sova.api.parameters import Admin, Name
from sova.model.errors import InvalidParams, Unreachable
from sova.net.client import Route
from sova.protocols.upstream import origin_of
from sova.security.redirect import redirect_uri
from sova.security.signin import Wishes
from sova.security.tokens import OAuthError

router = APIRouter(tags=["logins"])


class LoginRequest(BaseModel, extra="forbid"):
    port: int = Field(ge=1, le=65535, description="The browser comes back to http://127.0.0.1:PORT/callback.")
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None


class Attempt(BaseModel):
    url: str
    state: str


class Return(BaseModel, extra="forbid"):
    query: dict[str, str] = Field(description="Of the address that the browser came back to.")


class LoginView(BaseModel):
    agent: str
    issuer: str
    scope: str
    renewable: bool
    problem: str = Field(description="Why the agent is down all the same, if it is.")


class Logout(BaseModel):
    agent: str
    revoked: bool = Field(description="Whether the authorization server has taken the tokens back.")


@contextmanager
def _in_full() -> Iterator[None]:
    """An admin may read the authorization server's own words."""
    try:
        yield
    except OAuthError as error:
        raise Unreachable(": ".join(filter(None, (str(error), error.explanation)))) from None


@router.post("/agents/{name}/login")
async def begin_login(context: Admin, name: Name, request: LoginRequest) -> Attempt:
    """Finds the agent's authorization server, and gives the address to open in a browser within ten minutes."""
    await context.directory.listings.get(name, context.caller)
    agent = context.directory.get(name)
    if agent is None or not (agent.settings.url or agent.settings.urls):
        raise InvalidParams(f"a login is only for an address that you name, and {name!r} has no `url`")
    if request.client_secret and not request.client_id:
        raise InvalidParams("a client secret needs its client id")
    settings, own = agent.settings, origin_of(URL(agent.settings.replicas[0]))
    route = Route(lambda it: origin_of(it) == own, settings.auth.as_headers(), settings.tls, settings.timeouts.connect)
    given = request.model_dump(exclude={"port"}, exclude_none=True)
    wishes = Wishes(redirect_uri(request.port), **given, document_url=document_url(context.site))
    with _in_full():
        attempt = await context.logins.begin(name, route, settings.replicas, wishes)
    return Attempt(url=attempt.url, state=attempt.state)


@router.put("/agents/{name}/login")
async def finish_login(context: Admin, name: Name, request: Return) -> LoginView:
    """Gets the tokens, which never leave the node but for the agent, and probes the agent with them."""
    agent = await context.directory.roster.agent(name)
    route = Route(tls=agent.settings.tls, connect_timeout=agent.settings.timeouts.connect) if agent else Route()
    with _in_full():
        grant = await context.logins.finish(name, route, request.query)
    if agent:
        await context.directory.roster.refresh(agent)
    token, problem = grant.token, agent.problem if agent else ""
    return LoginView(agent=name, issuer=grant.issuer, scope=token.scope, renewable=bool(token.refresh), problem=problem)


@router.delete("/agents/{name}/login")
async def end_login(context: Admin, name: Name) -> Logout:
    """Forgets the tokens, even of an agent that has been removed."""
    agent = context.directory.get(name)
    replicas, tls = (agent.settings.replicas, agent.settings.tls) if agent else ((), None)
    return Logout(agent=name, revoked=await context.logins.end(name, Route(tls=tls), replicas))
