"""A load balancer with the least stickiness that there can be."""

import itertools
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.peers.scripted import Server

_HOP = ("connection", "content-length", "transfer-encoding")


class Balancer(Server):
    """Each request goes to the next node that runs."""

    def __init__(self, nodes):
        super().__init__()
        self._nodes, self._turns, self.http = nodes, itertools.count(), nodes.session

    async def _handle(self, request):
        peers = [it for it in self._nodes.all if it.node]
        url, body = peers[next(self._turns) % len(peers)].url + request.path_qs, await request.read()
        async with self.http.request(request.method, url, headers=_passed(request.headers), data=body) as theirs:
            response = web.StreamResponse(status=theirs.status, headers=_passed(theirs.headers))
            with suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                async for data in theirs.content.iter_any():
                    await response.write(data)
            return response


def _passed(headers):
    return {name: it for name, it in headers.items() if name.lower() not in _HOP}
