"""Runs a survey in the test's own process."""

from sova.discovery.crawler import Crawler
from sova.discovery.survey import Limits, Survey
from sova.discovery.target import Target
from sova.net.client import Client, Route
from sova.net.egress import EgressSettings
from tests.calls.harness import Resolver


async def survey(target, *, via="", options=None, resolver=None, tls=None, **limits):
    """Names resolve only through `resolver`, and nothing but loopback can be dialled."""
    target = Target.parse(target)._replace(via=via)
    client = Client(EgressSettings.read({"allow": ["127.0.0.0/8"]}), resolver or Resolver())
    route = Route(lambda url: target.url is not None and url.origin() == target.url.origin(), tls=tls)
    try:
        return await Survey(Crawler(client, route), Limits.read(limits), options or {}).run(target)
    finally:
        await client.close()
