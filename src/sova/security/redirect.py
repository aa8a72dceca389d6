"""Where a browser comes back to after a sign-in (RFC 8252). The command listens there, and the node publishes it."""

HOST = "127.0.0.1"
DEFAULT_PORT = 8765
PATH = "/callback"


def redirect_uri(port: int | None) -> str:
    return f"http://{HOST}{f':{port}' if port else ''}{PATH}"
