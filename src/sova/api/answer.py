"""The page behind a link that was sent to a person. The link is the only credential, and is good for one thing.

GET changes nothing, since chat servers and mail scanners fetch links. No script runs, and nothing else is loaded.
"""

import base64
import hashlib
import time
from html import escape
from typing import NamedTuple
from urllib.parse import parse_qsl

from sova.exchange.deputy import Deputy
from sova.exchange.mail.dead import may_have_run
from sova.exchange.people.links import PATH, Link
from sova.exchange.people.slack import Notice
from sova.exchange.run import Run
from sova.model.errors import InvalidParams, InvalidRequest, SovaError, TooLarge, Unsupported
from sova.net.asgi import HttpRequest, status_of
from sova.protocols.site import Site
from sova.telemetry import Access

MAX_ANSWER = 20_000
"""Characters."""
MAX_FORM_BYTES = 12 * MAX_ANSWER + 100

_STYLE = (
    ":root{color-scheme:light dark}body{font:1rem/1.5 system-ui,sans-serif;max-width:40rem;margin:2rem auto;"
    "padding:0 1rem;overflow-wrap:anywhere}blockquote{white-space:pre-wrap;margin:1rem 0;padding-left:1rem;"
    "border-left:.25rem solid}textarea{display:block;box-sizing:border-box;width:100%;font:inherit}"
    "button{display:block;font:inherit;margin-top:1rem;padding:.5rem 1.5rem}"
)
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = (
    (b"content-security-policy", _POLICY.encode()),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-robots-tag", b"noindex"),
    (b"allow", b"GET, HEAD, POST"),
)


class Page(NamedTuple):
    status: int
    title: str
    html: str


async def serve(site: Site, request: HttpRequest, path: str, access: Access) -> None:
    access.operation = "answer_link"
    await site.hold_back_stranger()
    try:
        page = await _page(site, request, path.removeprefix(PATH), access)
    except SovaError as error:
        access.error = error.reason
        page = Page(status_of(error), "Nothing was sent", _paragraph(f"The reason: {error}."))
    title = escape(page.title)
    html = (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style></head>"
        f"<body><main><h1>{title}</h1>{page.html}</main></body></html>"
    )
    await request.respond(page.status, html.encode(), b"text/html; charset=utf-8", _HEADERS)


async def _page(site: Site, request: HttpRequest, token: str, access: Access) -> Page:
    notifier = site.exchange.notifier
    if (link := notifier.links.read(token)) is None:
        site.audit.refused("the link is not one that Sova made", access.client)
        return Page(401, "This link is not valid", _paragraph("Check that you have copied all of it."))
    if request.method not in ("GET", "HEAD", "POST"):
        return Page(405, "Nothing was sent", _paragraph("Open the link in a browser."))
    if link.expires_at <= time.time():
        return Page(410, "This link has expired", _paragraph("The task's owner can still reach the task."))
    run = await site.exchange.run_of(link.task_id)
    if run is None or run.status_id != link.status_id or not (notice := await notifier.notice(run, link.status_id)):
        return _STALE
    access.task, access.caller = run.record.id, run.record.owner
    deputy = Deputy(site.exchange, site.gate.as_now)
    letter = None if notice.asks else await deputy.dead_letter(run)
    if request.method != "POST":
        form = _ANSWER if notice.asks else _replay_form(letter.cause) if letter else _NO_REPLAY
        return Page(200, notice.headline(), _quoted(notice) + form)
    if not (notice.asks or letter):
        return Page(410, "Nothing was sent", _NO_REPLAY)
    return await _act(site, deputy, run, link, notice, await _form(request), access)


async def _act(
    site: Site, deputy: Deputy, run: Run, link: Link, notice: Notice, form: dict[str, str], access: Access
) -> Page:
    text = form.get("answer", "").replace("\r\n", "\n")
    if notice.asks and not 0 < len(text.strip()) <= MAX_ANSWER:
        raise InvalidParams(f"an answer has from 1 to {MAX_ANSWER:,} characters; go back and write one")
    about = {"caller": run.record.owner, "agent": notice.agent, "task": run.record.id, "client": access.client}
    if not notice.asks:
        async with site.audit.changing(action="replay_by_link", **about):
            again = await deputy.replay(run, force=form.get("force") == "yes")
        return Page(200, "The message has been sent again", _paragraph(f"It is now task {again.record.id}."))
    try:
        async with site.audit.changing(action="answer_by_link", **about):
            await deputy.answer(run, link.status_id, text)
    except Unsupported:
        if run.status_id == link.status_id:
            raise
        return _STALE
    return Page(200, "Your answer is on its way", _paragraph("It has been stored, and you can close this page."))


async def _form(request: HttpRequest) -> dict[str, str]:
    too_long = int(request.headers.get("content-length", 0)) > MAX_FORM_BYTES
    if too_long or len(body := await request.body()) > MAX_FORM_BYTES:
        raise TooLarge(f"an answer has at most {MAX_ANSWER:,} characters")
    try:
        return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=10))
    except ValueError:
        raise InvalidRequest("the body must be a URL-encoded form in UTF-8, with the field `answer`") from None


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _quoted(notice: Notice) -> str:
    about = _paragraph(f"This is about task {notice.task_id}, whose owner is {notice.owner}.")
    return f'{about}<blockquote id="said" dir="auto">{escape(notice.words)}</blockquote>'


def _replay_form(cause: str) -> str:
    check = (
        '<label><input type="checkbox" name="force" value="yes" required> '
        "The agent may have acted on the message already. Send it again all the same.</label>"
        if may_have_run(cause)
        else _paragraph("The agent has not acted on the message.")
    )
    return f'<form method="post">{check}<button>Send it again</button></form>'


_ANSWER = (
    '<form method="post"><label for="answer">Your answer, which is sent in the owner\'s name</label>'
    f'<textarea id="answer" name="answer" rows="6" maxlength="{MAX_ANSWER}" dir="auto" '
    'aria-describedby="said" required></textarea><button>Send</button></form>'
)
_NO_REPLAY = _paragraph("There is no message to send again: it reached the agent, or has been dealt with already.")
_STALE = Page(410, "This link is out of date", _paragraph("The question has been answered, or the task has ended."))
