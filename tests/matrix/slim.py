"""The sides that meet at a SLIM node, which Sova runs. Both are `slima2a`, in processes of their own."""

import contextlib
import json

from a2a.utils.errors import A2AError

from tests.matrix import agents
from tests.matrix.callers import Caller, a2a, error_of
from tests.matrix.talk import Message, as_doubles, encode, new_id
from tests.peers.processes import free_port_pair, running
from tests.peers.slim import MEMBER, SECRET, SlimAgent, SlimClients, SlimError, result_of

ADDRESS = f"127.0.0.1:{free_port_pair()}"


@contextlib.contextmanager
def served(folder, config):
    config["slim"] = {"listen": ADDRESS, "secret": SECRET}
    with running(SlimClients(folder)) as (SlimCaller.clients,):
        yield


class SlimCaller(a2a.A2a):
    async def __aenter__(self):
        return await Caller.__aenter__(self)

    async def _results(self, method, **params):
        order = {"node": f"http://{ADDRESS}", "who": MEMBER, "to": f"default/sova/{self.agent}", "method": method}
        order |= {"params": json.loads(encode(as_doubles(params))), "metadata": self.headers}
        async with self.http.stream("POST", f"{self.clients.url}/call", json=order) as response:
            async for line in response.aiter_lines():
                try:
                    yield result_of(line)
                except SlimError as error:
                    raise A2AError(str(error)) from None

    async def _first(self, method, **params):
        async with contextlib.aclosing(self._results(method, **params)) as results:
            return await anext(results)

    async def _events(self, turn, message):
        async for result in self._results("SendStreamingMessage" if turn.stream else "SendMessage", message=message):
            [event] = result.values()
            yield event

    async def stop(self, calling, task_id):
        await self._first("CancelTask", id=task_id)
        await calling

    async def reach(self, task_id, context):
        message = a2a._written(Message("Oslo"), messageId=new_id(), taskId=task_id)
        tries = [self._first("SendMessage", message=message)]
        tries += [self._first(it, id=task_id) for it in ("GetTask", "SubscribeToTask", "CancelTask")]
        return [await error_of(it, A2AError) for it in tries]


class Slim(agents.Agent):
    protocol = "a2a"

    def __init__(self, folder, mirror):
        self._peer = SlimAgent(folder, f"http://{ADDRESS}")
        self.settings = {"url": f"slim://{self._peer.name}"}

    def behind(self, sova):
        self.server = self._peer
        return [self._peer]
