"""A node's way to the database servers: a TCP proxy for each, cheap enough to carry every statement of a trial."""

import asyncio


class Link:
    def __init__(self, targets):
        self.ends, self.refusing, self.silent = set(), False, False
        self._targets = targets

    async def __aenter__(self):
        listen = asyncio.get_running_loop().create_server
        self._servers = [await listen(lambda port=it: _Near(self, port), "127.0.0.1", 0) for it in self._targets]
        self.ports = [it.sockets[0].getsockname()[1] for it in self._servers]
        return self

    async def __aexit__(self, *_):
        self.reset()
        for server in self._servers:
            server.close()

    def reset(self):
        """Breaks every connection, and each new one."""
        self.refusing = True
        for end in list(self.ends):
            end.transport.abort()

    def swallow(self):
        """Nothing passes, not even a close. What was sent meanwhile arrives after `mend`, as TCP would have it."""
        self.silent = True

    def mend(self):
        self.refusing = self.silent = False
        for end in list(self.ends):
            end.pass_on()


class _End(asyncio.Protocol):
    def __init__(self, link, other=None):
        self.link, self.other, self.held, self.closed = link, other, [], False

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)

    def data_received(self, data):
        self.held.append(data)
        self.pass_on()

    def connection_lost(self, _):
        self.closed = True
        self.pass_on()

    def pass_on(self):
        if self.link.silent or self.other is None:
            return
        if self.held and not self.other.transport.is_closing():
            self.other.transport.writelines(self.held)
        self.held = []
        if self.closed:
            self.link.ends.discard(self)
            self.other.transport.close()


class _Near(_End):
    def __init__(self, link, port):
        super().__init__(link)
        self._port = port

    def connection_made(self, transport):
        super().connection_made(transport)
        self._joining = asyncio.ensure_future(self._join())

    async def _join(self):
        connect = asyncio.get_running_loop().create_connection
        try:
            if self.link.refusing:
                raise ConnectionRefusedError
            _, self.other = await connect(lambda: _End(self.link, self), "127.0.0.1", self._port)
        except OSError:
            self.link.ends.discard(self)
            self.transport.abort()
        else:
            self.pass_on()
