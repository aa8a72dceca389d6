"""One replica of a model server."""

from msgspec import Struct
from yarl import URL

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.model import errors, json
from sova.model.content import Part, Request
from sova.model.description import Description, Interface, Skill
from sova.model.errors import InvalidAgentResponse, NothingThere, SovaError, Unreachable
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.round import Round
from sova.model.task import MAX_TASK_BYTES
from sova.protocols.chat.content import INSTRUCTING, History, history_of, shaped
from sova.protocols.chat.native import own_fields, restored
from sova.protocols.chat.prose import text_of
from sova.protocols.chat.stream import Events, headers_for, status
from sova.protocols.openai import NAME
from sova.protocols.openai.outbound.options import OpenAiOptions
from sova.protocols.openai.outbound.reading import ANSWER, Reading
from sova.protocols.openai.wire.errors import read_error
from sova.protocols.openai.wire.messages import write_content
from sova.protocols.upstream import Reach, Upstream, is_stream, meet, read_http_status, read_object, refusal

MAX_LISTING_BYTES = 8 * 1024 * 1024
"""Routers list hundreds of models, each with a long description."""
MAX_NAMED = 10
_ROUTING = frozenset(
    {"models", "provider", "route", "fallbacks", "lora", "api_base", "base_url", "api_key", "user_config"}
    | {"custom_llm_provider", "model_list", "headers", "extra_headers", "extra_body"}
)
"""Fields by which servers and routers let a request choose its model, address or credential."""
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


class _Model(Struct):
    id: str


class _Listing(Struct):
    data: list[_Model] | None


class OpenAiEndpoint(Endpoint):
    def __init__(self, url: str, settings: AgentSettings, described: Description | None, reach: Reach) -> None:
        self._upstream, self._timeouts = Upstream(url, settings, reach), settings.timeouts
        self._options = OpenAiOptions.read(settings.options)
        self._given = self._description = described
        path = self._upstream.url.path.rstrip("/")
        base = path.removesuffix("/chat/completions").removesuffix("/models")
        self._bases = [base] if base != path or base.endswith("/v1") else [f"{base}/v1", base]
        self._models: list[str] = []
        self._chat_url: URL | None = None

    async def describe(self) -> Description:
        base, served = await self._list_models()
        models = [self._options.model] if self._options.model else served
        if self._description is None or models != self._models:
            self._description = self._given or self._describing(models, base)
        self._models, self._chat_url = models, self._url(f"{base}/chat/completions")
        return self._description

    async def _list_models(self) -> tuple[str, list[str]]:
        for base in self._bases:
            with await self._upstream.request("GET", self._url(f"{base}/models"), {}) as response:
                if response.status in (401, 403, 429) or response.status >= 502:
                    raise Unreachable(f"its models cannot be listed: {read_http_status(response.status)}")
                if response.status != 200:
                    continue
                try:
                    body = read_object(await response.read(MAX_LISTING_BYTES))
                    listing = shaped(body, _Listing, "the list of models", InvalidAgentResponse)
                except InvalidAgentResponse:
                    continue
            self._bases = [base]
            return base, sorted({it.id for it in listing.data or ()})
        if self._options.model:  # Not every server has the list, and with a model named none is needed.
            return self._bases[0], []
        raise NothingThere("it lists no models at /v1/models")

    def _url(self, path: str) -> URL:
        return self._upstream.url.with_path(path, keep_query=True)

    def _describing(self, models: list[str], base: str) -> Description:
        # A server may name a model by its file, whose folder is nobody's business.
        name = models[0].rpartition("/")[2].removesuffix(".gguf") if len(models) == 1 else "Model server"
        about = self._options.description or f"Chat with the language model {name}."
        return Description(
            name,
            about if len(models) == 1 else f"It cannot be called yet: {_no_choice(models)}.",
            input_modes=["text/plain", "application/json"],
            output_modes=["text/plain"],
            skills=[Skill("chat", "Chat", about, ["chat"])],
            streams=True,
            interfaces=[Interface(str(self._url(base).with_query(None)), NAME)],
        )

    async def send(self, request: Request, errand: Errand) -> Reports:
        if self._chat_url is None:
            await meet(self, self._timeouts)
        assert self._chat_url is not None
        fields = own_fields(request, NAME)
        body = json.encode(await self._body(request, fields, errand))
        reading = Reading(self._upstream.words, native="messages" in fields)
        with await self._upstream.request("POST", self._chat_url, headers_for(request), body) as response:
            del body
            if response.status != 200:
                raise await refusal(response, self._read_refusal)
            if not is_stream(response):
                reading.take(read_object(await response.read(MAX_TASK_BYTES)))
            else:
                events, opening = Events(response), [status(State.WORKING)]
                while not await _take_arrived(events, reading):
                    yield [*opening, *reading.reports()]
                    opening = []
        yield reading.ending()

    async def _body(self, request: Request, fields: Object, errand: Errand) -> Object:
        if len(self._models) != 1:
            raise errors.Unsupported(f"the agent cannot be called: {_no_choice(self._models)}")
        if chosen := _ROUTING.intersection(fields):
            raise errors.InvalidParams(f"`{min(chosen)}` is for the agent's operator to set; leave it out")
        body = {**self._options.parameters, **fields, "model": self._models[0]}
        if "messages" in fields:
            messages = restored(fields["messages"], request)
        elif body.get("n") not in (None, 1):
            raise errors.Unsupported("a task has one answer, so `n` must be 1")
        else:
            if (history := history_of(request)) is None:
                history = [it for turn in await errand.conversation() for it in _recalled(turn)]
            messages = _as_messages(history)
            messages.append({"role": "user", "content": write_content(request.message.parts)})
            body |= _STREAMING
        body["messages"] = _instructed(messages, self._options.system) if self._options.system else messages
        return body

    def _read_refusal(self, body: Object, code: int) -> SovaError | None:
        """A 502 or 504 comes from a router, which cannot tell whether the model acted."""
        if not (problem := self._upstream.words(read_error(body))) or code in (502, 504):
            return None
        if code == 404:
            return NothingThere(problem)
        return errors.InvalidParams(problem) if code < 500 else errors.AgentError(problem)


async def _take_arrived(events: Events, reading: Reading) -> bool:
    """Whether the stream has come to its end."""
    arrived = await events.arrived()
    if arrived is None:
        raise errors.OutcomeUnknown("the agent's stream stopped before its end")
    for data in arrived:
        if data.startswith(b"[DONE]"):
            return True
        reading.take(read_object(data))
        if reading.error:
            return True
    return False


def _recalled(turn: Round) -> History:
    """Nothing for a turn that had no answer, since many models insist that the roles take turns."""
    answer = "".join(text_of(it.parts) for it in turn.artifacts if it.id == ANSWER)
    return [("user", turn.request.message.parts), ("assistant", [Part(answer)])] if answer else []


def _as_messages(history: History) -> list[Object]:
    spoken = (it for it in history if it[0] in ("user", "assistant") and it[1])
    messages: list[Object] = [{"role": role, "content": write_content(parts)} for role, parts in spoken]
    instructions = "\n\n".join(text_of(parts) for role, parts in history if role in INSTRUCTING)
    return _instructed(messages, instructions) if instructions else messages


def _instructed(messages: list[Object], system: str) -> list[Object]:
    """Many models take one system message only."""
    if messages and messages[0].get("role") == "system" and type(messages[0].get("content")) is str:
        return [{**messages[0], "content": f"{system}\n\n{messages[0]['content']}"}, *messages[1:]]
    return [{"role": "system", "content": system}, *messages]


def _no_choice(models: list[str]) -> str:
    if not models:
        return "its server has no model"
    names = ", ".join(it[-100:] for it in models[:MAX_NAMED]) + (", ..." if len(models) > MAX_NAMED else "")
    return f"its server has {len(models)} models ({names}); choose one with `protocol: openai` and `options.model`"
