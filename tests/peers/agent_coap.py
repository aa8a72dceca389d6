"""An agent that speaks Sova's CoAP binding, written from docs/coap.md on aiocoap. Run it with PORT.

It does what `behaviour` describes, in CBOR, and serves only requests under OSCORE.
"""

import asyncio
import sys
import uuid

import aiocoap
import cbor2
from aiocoap import resource
from aiocoap.credentials import CredentialsMap
from aiocoap.oscore_sitewrapper import OscoreSiteWrapper
from aiohttp import web

from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.coap import AGENT_SECRET, CBOR, Context


def answer(code, value):
    return aiocoap.Message(code=code, payload=cbor2.dumps(value), content_format=CBOR)


class Job(resource.ObservableResource):
    def __init__(self, working):
        super().__init__()
        self.shown, self.working, self.work = {"task": uuid.uuid4().hex, "state": "working"}, working, None
        self.observers = 0

    def update_observation_count(self, count):
        self.observers = count

    def show(self, **changes):
        self.shown |= changes
        self.updated_state()

    def take(self, message):
        parts = message["parts"]
        self.shown.pop("message", None)
        match parts[0].split() if isinstance(parts[0], str) else []:
            case ["ask", *_]:
                self.show(state="input-required", message=QUESTION)
            case ["fail", *_]:
                self.show(state="failed", message=FAILURE)
            case ["work", seconds, *_]:
                self.start(message["id"], [[], parts], float(seconds))
            case ["chunks", count, seconds]:
                self.start(message["id"], [[f"{number} "] for number in range(int(count))], float(seconds))
            case _:
                self.show(state="completed", parts=parts)

    def start(self, message_id, chunks, seconds):
        async def work():
            for chunk in chunks[:-1]:
                self.show(parts=self.shown["parts"] + chunk)
                await asyncio.sleep(seconds)
            self.show(state="completed", parts=self.shown["parts"] + chunks[-1])

        self.show(state="working", parts=[])
        self.working.add(message_id)
        self.work = asyncio.create_task(work())
        self.work.add_done_callback(lambda _: self.working.discard(message_id))

    async def render_get(self, request):
        if request.opt.accept != CBOR:
            return aiocoap.Message(code=aiocoap.NOT_ACCEPTABLE)
        return answer(aiocoap.CONTENT, self.shown)

    async def render_delete(self, request):
        if self.work:
            self.work.cancel()
        self.show(state="canceled")
        return answer(aiocoap.DELETED, self.shown)


class Agent(resource.Resource):
    rt, ct = "sova.agent", str(CBOR)

    def __init__(self, site):
        super().__init__()
        self.site, self.jobs, self.working = site, {}, set()

    async def render_get(self, request):
        about = {"name": "Device", "description": "Does what the first word of a message says."}
        return answer(aiocoap.CONTENT, about | {"skills": [{"id": "echo", "name": "Echo"}]})

    async def render_post(self, request):
        message = cbor2.loads(request.payload)
        job = self.jobs[message["task"]] if "task" in message else Job(self.working)
        self.jobs[job.shown["task"]] = job
        self.site.add_resource(["agent", "tasks", job.shown["task"]], job)
        job.take(message)
        return answer(aiocoap.CHANGED, job.shown)


class Protected(resource.Site):
    async def render_to_pipe(self, pipe):
        if not pipe.request.remote.authenticated_claims:
            raise aiocoap.error.Unauthorized
        await super().render_to_pipe(pipe)


async def serve(port):
    """Returns the agent, and the context to shut down."""
    site, credentials = Protected(), CredentialsMap()
    site.add_resource([".well-known", "core"], resource.WKCResource(site.get_resources_as_linkheader, impl_info=None))
    site.add_resource(["agent"], agent := Agent(site))
    credentials[":sova"] = context = Context(AGENT_SECRET, b"", b"\x01")
    context.recipient_replay_window.initialize_empty()
    agent.context = context
    protected = OscoreSiteWrapper(site, credentials)
    options = {"bind": ("127.0.0.1", port), "transports": ["simplesocketserver"]}
    return agent, await aiocoap.Context.create_server_context(protected, **options)


async def main(port):
    agent, _ = await serve(port)

    async def journal(request):
        return web.json_response({"working": list(agent.working)})

    await asyncio.get_running_loop().create_server(web.Server(journal), "127.0.0.1", port)
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
