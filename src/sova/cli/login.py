"""`sova login` and `sova logout`. The node speaks to the authorization server; this only meets the browser."""

import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated
from urllib.parse import parse_qsl

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json
from sova.model.errors import ConfigError, DeadlineExceeded
from sova.security.redirect import DEFAULT_PORT, HOST

if TYPE_CHECKING:
    from http.server import HTTPServer

PATIENCE = 600
"""Seconds for the user to sign in."""


@with_session
def login(
    session: Session,
    name: Annotated[str, typer.Argument(help="An agent that takes OAuth.")],
    client_id: Annotated[
        str | None, typer.Option(help="A registered client's id, or the URL of a Client ID Metadata Document.")
    ] = None,
    client_secret: Annotated[str | None, typer.Option(envvar="SOVA_CLIENT_SECRET", help="Its secret.")] = None,
    scope: Annotated[str | None, typer.Option(help="Separated by spaces. Default: what the agent asks for.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The browser comes back to http://127.0.0.1:PORT/callback.")
    ] = DEFAULT_PORT,
    browser: Annotated[bool, typer.Option(help="Open the address, as well as printing it.")] = True,
) -> None:
    """Sign Sova in to an agent. Everyone who may call the agent then does so with your account."""
    import webbrowser

    state = ""
    answers: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()

    def take(address: str) -> bool:
        query = dict(parse_qsl(address.strip().strip("\"'<>").partition("#")[0].partition("?")[2]))
        if awaited := query.get("state") == state:
            answers.put(query)
        return awaited

    with _listener(port, take) as listener:
        wishes = {"port": listener.server_port, "client_id": client_id, "client_secret": client_secret, "scope": scope}
        attempt = session.api("POST", "agents", name, "login", body=wishes)
        state = attempt["state"]
        say(f"To sign in to {name}, open:\n\n  {attempt['url']}\n")
        say("If your browser is on another machine, it ends on a page that fails to load. Paste that address here.")
        _aside(lambda: listener.serve_forever(0.05))
        _aside(lambda: _read_pasted(take))
        if browser:
            _aside(lambda: webbrowser.open(attempt["url"]))
        try:
            query = answers.get(timeout=PATIENCE)
        except queue.Empty:
            raise DeadlineExceeded(f"nobody signed in within {PATIENCE // 60} minutes") from None
        finally:
            listener.shutdown()
        outcome = session.api("PUT", "agents", name, "login", body={"query": query})
    if session.as_json:
        show_json(outcome)
        return
    show(f"Signed in to {name} at {outcome['issuer']}.")
    say("Every client of Sova needs a key while it holds a login, unless `anonymous` is on.")
    if not outcome["renewable"]:
        say("The server gave no refresh token, so you must sign in again when this one expires.")
    if outcome["problem"]:
        say(f"The agent is still down: {outcome['problem']}")


@with_session
def logout(session: Session, name: str) -> None:
    """Make Sova forget its login to an agent, and revoke the tokens."""
    outcome = session.api("DELETE", "agents", name, "login")
    if session.as_json:
        show_json(outcome)
        return
    show(f"Signed out of {name}.")
    if not outcome["revoked"]:
        say("Sova has forgotten the tokens, but could not revoke them. You can do that in your account there.")


def _aside(work: Callable[[], object]) -> None:
    """Each of these may block for good, which must not keep the command from ending."""
    threading.Thread(target=work, daemon=True).start()


def _read_pasted(take: Callable[[str], bool]) -> None:
    # Not sys.stdin itself, whose lock the interpreter needs in order to exit.
    with suppress(OSError), open(sys.stdin.fileno(), errors="replace", closefd=False) as lines:
        for line in lines:
            if take(line):
                return
            if line.strip():
                say("That is not the end of this sign-in. Paste the whole address, which has `state=` in it.")


def _listener(port: int, take: Callable[[str], bool]) -> "HTTPServer":
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            awaited = take(self.path)
            text = b"You can close this page, and go back to the terminal." if awaited else b"Sova did not expect this."
            self.send_response(200 if awaited else 404)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_: object) -> None:
            """The address holds the code."""

    try:
        return ThreadingHTTPServer((HOST, port), Handler)
    except OSError as error:
        problem = os.strerror(error.errno or 0).lower()
        raise ConfigError(f"cannot listen for the browser on port {port}: {problem}; choose another --port") from None
