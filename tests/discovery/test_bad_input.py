"""What strangers send, spoilt at random. It is read or refused, and nothing else."""

import json
import random
from contextlib import suppress

import pytest
from yarl import URL

from sova.discovery.crawler import Page
from sova.discovery.directories.ard.queries import list_filter
from sova.discovery.documents import reading
from sova.discovery.robots import Robots
from sova.model.errors import SovaError
from tests.discovery.test_documents import catalog, entry
from tests.peers.discovering import survey

HERE = URL("https://host.invalid/a")
BITS = [*"<>;,=\"'\\*$%#?/:@[]. \t\n\0é²", "%zz", "xn--", "9" * 30, "://", " AND ", ""]


def read(body, headers):
    return reading.read(Page(HERE, 200, headers, body.encode(), False)).results


READERS = {
    "User-agent: *\nDisallow: /a*b$\nCrawl-delay: 1.5": lambda it: Robots(it).allows(HERE),
    '<https://a.invalid/x>; rel="ard next"; title="a", </y>;rel=ard': lambda it: read("{}", {"Link": it}),
    '<!DOCTYPE html><link rel="ard" href="/&#x41;">': lambda it: read(it, {"Content-Type": "text/html"}),
    json.dumps(catalog(entry("a", "https://a.invalid:8443/a"))): lambda it: read(it, {}),
    "type = 'a,b' AND createdAfter > '2026-01-01T00:00:00+01:00'": list_filter,
}


@pytest.mark.parametrize("valid", READERS)
def test_spoilt_text_raises_only_an_error_of_sovas(valid):
    chance = random.Random(13)
    assert READERS[valid](valid)
    for _ in range(300):
        text = valid
        for place in chance.sample(range(len(valid)), 2):
            text = text[:place] + chance.choice(BITS) + text[place + chance.randrange(3) :]
        with suppress(SovaError):
            READERS[valid](text)


async def test_links_that_are_not_followed_are_not_kept_without_end(website):
    nested = [{"identifier": f"a/{it}", "type": "application/ai-catalog+json", "url": f"/{it}"} for it in range(100)]
    website.pages["/c.json"] = catalog(*nested)
    findings = await survey(f"{website.url}/c.json", via="document", places=1, agents=5)
    assert len(findings.unfinished) < 10
    assert findings.may_have_missed(list(findings.first_steps))
