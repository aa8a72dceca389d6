"""Someone at a browser."""

import re

from playwright.sync_api import expect

from tests.peers.processes import PATIENCE

KEYS = {name: f"the-key-of-{name}-0123456789" for name in ("ops", "alice", "bob")}


class Visitor:
    def __init__(self, context, url):
        context.set_default_timeout(PATIENCE * 1000)
        self.context, self.url, self.page = context, url, context.new_page()
        self.main = self.page.get_by_role("main")
        self.foreseen = []
        """Patterns for the failed requests that the browser may log."""
        self._logged = []
        # Chromium logs each violation of the content security policy, too.
        self.page.on("console", self._log)
        self.page.on("pageerror", lambda it: self._logged.append(f"uncaught: {it.stack}"))
        self.page.on("request", self._check_origin)

    def _log(self, message):
        if self.page.url.startswith(self.url):
            self._logged.append(f"{message.text} {message.location['url']}")

    def _check_origin(self, request):
        own, is_by_page = f"{self.url}/", not request.is_navigation_request()
        if is_by_page and self.page.url.startswith(own) and not request.url.removeprefix("blob:").startswith(own):
            self._logged.append(f"a request went to {request.url}")

    def complaints(self):
        patterns = [f"Failed to load resource: .*{it}" for it in self.foreseen]
        return [it for it in self._logged if not any(re.match(pattern, it) for pattern in patterns)]

    def sign_in(self, caller):
        csrf = self.context.request.post(f"{self.url}/api/session", data={"key": KEYS[caller]}).json()["csrf"]
        self.context.add_init_script(f"localStorage.setItem('sova.csrf /console', '{csrf}')")

    def go(self, route):
        self.page.goto(f"{self.url}/console#/{route}")

    def wake(self):
        """As coming back to the tab does, so that a live page need not wait for its next look."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def confirm(self, name):
        self.page.get_by_role("dialog").get_by_role("button", name=name).click()

    def say(self, text):
        self.page.get_by_label("Message").fill(text)
        self.press("Send")

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def sees_state(self, state):
        """Of the latest turn in the playground, or of the task on its own page."""
        expect(self.main.locator(".footer .badge, .heading .badge").last).to_have_text(state)
