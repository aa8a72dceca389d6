"""What a browser shows of a session: cookies, and proof that one of Sova's own pages made the request. No I/O."""

import hmac
from collections.abc import Mapping
from typing import NamedTuple

from yarl import URL

from sova.model.errors import Forbidden
from sova.net.asgi import BadCredential

CSRF = "x-sova-csrf"
PATHS = ("/api/", "/agents/", "/files/")
"""Where a session counts."""


class Cookie(NamedTuple):
    name: str
    same_site: str
    secure: bool

    def read(self, headers: Mapping[str, str]) -> str:
        """A header that came in pieces has been joined by commas."""
        pairs = (it.strip().partition("=") for it in headers.get("cookie", "").replace(",", ";").split(";"))
        return next((value for name, _, value in pairs if name == self.name), "")

    def header(self, value: str, seconds: float) -> tuple[bytes, bytes]:
        """With no seconds it removes the cookie."""
        text = f"{self.name}={value}; Path=/; Max-Age={seconds:.0f}; HttpOnly; SameSite={self.same_site}"
        return b"set-cookie", (f"{text}; Secure" if self.secure else text).encode()


class Browser:
    def __init__(self, key: bytes, base_url: str, method: str, headers: Mapping[str, str]) -> None:
        """`base_url` is where the browser should see the node."""
        self._key, self.base_url, self._method, self._headers = key, base_url, method, headers
        self.session_cookie = self._cookie("session", "Strict")
        self.attempt_cookie = self._cookie("sign-in", "Lax")  # It must come back with a redirect from the issuer.
        self.token = self.session_cookie.read(headers)

    def _cookie(self, purpose: str, same_site: str) -> Cookie:
        """Browsers share cookies among the ports of a host, so each installation has names of its own."""
        secure = self.base_url.startswith("https:")
        return Cookie(f"{'__Host-' if secure else ''}sova-{purpose}-{self._digest('name')[:8]}", same_site, secure)

    def _digest(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()

    def csrf(self, token: str) -> str:
        """Told only at sign-in, since a server on any other port of the host may be sent the cookie."""
        return self._digest(f"csrf {token}")

    def require_own_page(self) -> None:
        """For a request that may come from a program as well, which names no origin."""
        origin, site = self._headers.get("origin"), self._headers.get("sec-fetch-site", "none")
        if site not in ("none", "same-origin") or (origin is not None and not self._is_own(origin)):
            raise self._foreign()

    def require_proof(self) -> None:
        """For a request that acts by the cookie. A browser names the origin of all but a GET and a HEAD."""
        self.require_own_page()
        if self._method not in ("GET", "HEAD") and "origin" not in self._headers:
            raise self._foreign()
        if not hmac.compare_digest(self._headers.get(CSRF, "").encode(), self.csrf(self.token).encode()):
            raise BadCredential("X-Sova-CSRF is not that of the cookie's session; sign in again")

    def _is_own(self, origin: str) -> bool:
        try:
            given, own = URL(origin), URL(self.base_url)
            return (given.scheme, given.host, given.port) == (own.scheme, own.host, own.port)
        except ValueError:
            return False

    def _foreign(self) -> Forbidden:
        advice = "open the console there, or set `public_url` to the address that you use"
        return Forbidden(f"a session is only for pages whose Origin is that of {self.base_url}; {advice}")
