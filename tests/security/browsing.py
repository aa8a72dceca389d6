"""A client that keeps cookies and names its origin, as the console's pages do."""

from yarl import URL

from tests.calls.harness import KEYS


class Tab:
    def __init__(self, desk, origin=None):
        self.desk, self.origin = desk, origin
        self.cookies, self.csrf = {}, ""

    def headers(self, **changed):
        """One that is None is left out."""
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        headers = {"Cookie": cookie, "Origin": self.origin or self.desk.sova.url, "X-Sova-CSRF": self.csrf}
        headers |= {name.replace("_", "-"): value for name, value in changed.items()}
        return {name: value for name, value in headers.items() if value}

    async def ask(self, method, path, body=None, **headers):
        """The status. `path` may be a whole URL."""
        url = URL(self.desk.sova.url + path if path.startswith("/") else path, encoded=True)
        options = {"data" if headers.pop("form", False) else "json": body, "allow_redirects": False}
        async with self.desk.session.request(method, url, headers=self.headers(**headers), **options) as self.response:
            is_json = self.response.content_type.endswith("json")
            self.answer = await (self.response.json(content_type=None) if is_json else self.response.text())
        self.desk.session.cookie_jar.clear()
        self.cookies |= {name: it.value for name, it in self.response.cookies.items()}
        self.cookies = {name: value for name, value in self.cookies.items() if value}
        self.csrf = self.response.headers.get("Location", "").partition("#csrf=")[2] or self.csrf
        return self.response.status

    async def sign_in(self, name="alice", **body):
        status = await self.ask("POST", "/api/session", body or {"key": KEYS[name]})
        self.csrf = self.answer.get("csrf", self.csrf)
        return status

    async def who(self):
        """The caller, or the status."""
        status = await self.ask("GET", "/api/session", Origin=None)
        return self.answer["caller"] if status == 200 else status

    def copy(self):
        other = Tab(self.desk, self.origin)
        other.cookies, other.csrf = dict(self.cookies), self.csrf
        return other

    @property
    def problem(self):
        return self.answer["error"]["message"]
