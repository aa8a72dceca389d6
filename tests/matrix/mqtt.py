"""The sides that meet at a broker. The stock package carries only text, so they use it for the framing alone.

Run with `--port PORT BROKER_PORT`, this is the agent, and it serves its journal at PORT.
"""

import argparse
import asyncio
import contextlib
import sys

from a2a.utils.errors import A2AError
from aiohttp import web

from tests.matrix import agents
from tests.matrix.callers import Caller, a2a, error_of
from tests.matrix.talk import Message, new_id
from tests.peers.mosquitto import BrokerAt, Mosquitto
from tests.peers.mqtt_agents import ORG, UNIT, Requester, Scripted
from tests.peers.processes import Server

_ENDS = ("COMPLETED", "FAILED", "CANCELED", "REJECTED", "INPUT_REQUIRED")


@contextlib.contextmanager
def served(folder, config):
    """Starts the callers' broker, and adds it to Sova's config."""
    with Mosquitto(folder) as MqttCaller.broker:
        MqttCaller.names = {it.get("key"): name for name, it in config["callers"].items()}
        config["mqtt"] = {"url": MqttCaller.broker.url, "org": ORG}
        yield


class MqttCaller(a2a.A2a):
    async def __aenter__(self):
        return await Caller.__aenter__(self)

    async def greet(self):
        """Sova is ready before it has subscribed, and the broker keeps nothing for it until then."""
        while True:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(error_of(self._first("GetTask", id=new_id()), A2AError), 2)

    async def _results(self, method, **params):
        async with Requester.at(self.broker, self.names[self.key], self.key) as requester:
            await requester.post(method, params, agent=self.agent)
            while "error" not in (reply := await requester.next()):
                yield reply["result"]
        raise A2AError(f"{reply['error']['code']} {reply['error']['message']}")

    async def _first(self, method, **params):
        async with contextlib.aclosing(self._results(method, **params)) as results:
            return await anext(results)

    async def _events(self, turn, message):
        message = {"taskId": turn.key or new_id()} | message
        if not turn.stream:
            yield (await self._first("SendMessage", message=message, configuration={"returnImmediately": False}))[
                "task"
            ]
            return
        async with contextlib.aclosing(self._results("SendStreamingMessage", message=message)) as results:
            async for result in results:
                [(kind, event)] = result.items()
                yield event
                if kind == "statusUpdate" and event["status"]["state"].endswith(_ENDS):
                    return

    async def stop(self, calling, task_id):
        await self._first("CancelTask", id=task_id)
        await calling

    async def reach(self, task_id, context):
        """A message with an id that is not the caller's own starts a new task here, and so reaches nothing."""
        tries = [self._first(it, id=task_id) for it in ("GetTask", "SubscribeToTask", "CancelTask")]
        errors = [await error_of(tries[0], A2AError)]
        if errors == [None]:
            message = a2a._written(Message("Oslo"), messageId=new_id(), taskId=task_id)
            errors = [await error_of(self._first("SendMessage", message=message), A2AError)]
        return errors + [await error_of(it, A2AError) for it in tries[1:]]


class Responder(Server):
    ready_path = "/control/journal"

    def __init__(self, folder):
        super().__init__(folder)
        self.broker = Mosquitto(folder)
        self.command = [sys.executable, "-m", "tests.matrix.mqtt", "--port", str(self.port), str(self.broker.port)]

    def launch(self):
        self.broker.start()
        super().launch()

    def kill(self):
        super().kill()
        self.broker.kill()


class MqttAgent(agents.Agent):
    protocol = "a2a"

    def __init__(self, folder, mirror):
        self.server = Responder(folder)
        self.settings = {"url": f"{self.server.broker.url}/{ORG}/{UNIT}/agent"}


async def _main(port, broker_port):
    async with Scripted(BrokerAt(broker_port), "agent").online() as agent:

        async def journal(request):
            return web.json_response({"working": list(agent.working)})

        await asyncio.get_running_loop().create_server(web.Server(journal), "127.0.0.1", port)
        await agent.behave()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("broker_port", type=int)
    asyncio.run(_main(**vars(parser.parse_args())))
