"""The flows of an agents.json: from a flow's arguments, and the answers so far, to each step's request.

Links read from a trace, which holds `parameters`, `requestBody` and `response` for the flow and for each step.
"""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import UNSET

from sova.formats import agents_json, openapi, schemas
from sova.formats.openapi import Signature
from sova.formats.reader import Node, Unusable, clipped
from sova.model.errors import InvalidParams, Unsupported
from sova.model.json import MAX_DEPTH, Object
from sova.protocols.openapi.operations import Api, Operation, Prepared, Supplied, listed, require, split

MAX_STEPS, MAX_LINKS = 100, 1000
MAX_INDEX = 1000
"""Of an item that a link or an override sets, since the list is filled up to it."""

Path: TypeAlias = tuple[str | int, ...]

_FLOW = -1
"""In place of a step's number."""
_PARAMETERS, _BODY, _RESPONSE = "parameters", "requestBody", "response"
_ROOTS = {
    _PARAMETERS: re.compile(r"(?:parameters|query|path)(?:\.|$)"),
    _BODY: re.compile(r"requestBody(?:\.|$|(?=\[))"),
    _RESPONSE: re.compile(r"(?:responses\.(?:success|2\d\d)|responses?|responseBody)(?:\.|$|(?=\[))"),
}
"""The specification gives only examples, so these are the spellings of its publisher's own files."""
_THROUGH_SCHEMA = re.compile(r"content\.[^.]+/[^.]+\.schema(?:\.|$)")
_STAND_IN = "AAAA"
"""For an answer that is yet to come. It is valid in every place, even as base64."""


def steps_of(path: str) -> Path:
    steps = filter(None, re.sub(r"\[([0-9]+)\]", r".\1", path).split("."))
    return tuple(int(it) if re.fullmatch("[0-9]{1,9}", it) else it for it in steps)


def pick(value: Any, path: Path) -> Any:
    """UNSET if there is nothing there."""
    for step in path:
        if type(value) is list and type(step) is int:
            value = value[step] if step < len(value) else UNSET
        else:
            value = value.get(str(step), UNSET) if type(value) is dict else UNSET
    return value


def put(holder: Any, path: Path, value: Any) -> Any:
    """A copy with the value in it. Objects are merged."""
    if not path:
        return holder | value if type(holder) is type(value) is dict else value
    step, rest = path[0], path[1:]
    if type(step) is int and step <= MAX_INDEX and type(holder) is not dict:
        items = list(holder) if type(holder) is list else []
        items += [None] * (step + 1 - len(items))
        items[step] = put(items[step], rest, value)
        return items
    fields = holder if type(holder) is dict else {}
    return fields | {str(step): put(fields.get(str(step)), rest, value)}


class Action(NamedTuple):
    id: str
    source: str
    operation: str


class End(NamedTuple):
    action: str
    path: str


class Flow(NamedTuple):
    id: str
    signature: Signature
    actions: list[Action]
    links: list[tuple[End, End]]


class Override(NamedTuple):
    operation: str
    path: Path
    value: Any


class Source(NamedTuple):
    location: str
    overrides: list[Override]


class Flows(NamedTuple):
    flows: dict[str, Flow]
    sources: dict[str, Source]


def read_flows(document: Node) -> Flows:
    references = schemas.References(document)
    sources = {it.text("id"): Source(it.url("path"), []) for it in document.children("sources")}
    for it in document.children("overrides"):
        if source := sources.get(it.text("sourceId")):
            path = steps_of(it.text("fieldPath"))[:MAX_DEPTH]
            source.overrides.append(Override(it.text("operationId"), path, it.value.get("value")))
    return Flows({it.text("id"): _flow(it, references) for it in reversed(document.children("flows"))}, sources)


def _flow(flow: Node, references: schemas.References) -> Flow:
    actions = [Action(it.text("id"), it.text("sourceId"), it.text("operationId")) for it in flow.children("actions")]
    links = [(_end(it.child("origin")), _end(it.child("target"))) for it in flow.children("links")]
    return Flow(flow.text("id"), agents_json.signature(flow, references), actions, links)


def _end(end: Node) -> End:
    return End(end.text("actionId"), end.text("fieldPath"))


def overridden(api: Object, overrides: Sequence[Override]) -> Object:
    if not overrides:
        return api
    node = Node(copy.deepcopy(api))
    declared = {it.id: it.declared.value for it in openapi.operations(node, schemas.References(node))}
    for it in overrides:
        if it.operation not in declared or not it.path:
            raise Unusable(f"an override names no field of an operation that it has: {clipped(it.operation)!r}")
        declared[it.operation].update(put(declared[it.operation], it.path, it.value))
    return node.value


class Link(NamedTuple):
    step: int
    origin: Path
    target: Path
    needed: bool
    """If the answer lacks it, the step would run with another meaning, such as with no filter."""


class Step(NamedTuple):
    action: Action
    operation: Operation
    links: list[Link]


class Plan:
    """A flow, joined to the operations of its sources. Raises Unsupported if they do not fit together."""

    def __init__(self, flow: Flow, apis: Mapping[str, Api]) -> None:
        self.flow = flow
        if not 0 < len(flow.actions) <= MAX_STEPS or len(flow.links) > MAX_LINKS:
            raise self._broken(f"it must have from 1 to {MAX_STEPS} actions, and at most {MAX_LINKS:,} links")
        self.steps = [Step(it, self._operation(it, apis), []) for it in flow.actions]
        self.outputs: list[Link] = []
        self._numbers = {it.id: number for number, it in enumerate(flow.actions)}
        for origin, target in flow.links or self._implied():
            self._join(origin, target)

    def _broken(self, problem: str) -> Unsupported:
        return Unsupported(f"the flow {clipped(self.flow.id)!r} cannot be run: {problem}")

    def _operation(self, action: Action, apis: Mapping[str, Api]) -> Operation:
        api = apis.get(action.source)
        if api is None or action.operation not in api.operations:
            raise self._broken(f"it has no source {clipped(action.source)!r} with {clipped(action.operation)!r}")
        api.operations[action.operation].check()
        return api.operations[action.operation]

    def _implied(self) -> Iterator[tuple[End, End]]:
        """With no links, arguments go to whichever actions take them."""
        for action, operation, _ in self.steps:
            for root in (_PARAMETERS, _BODY) if operation.signature.body else (_PARAMETERS,):
                yield End("", root), End(action.id, root)

    def _join(self, origin: End, target: End) -> None:
        (giver, *given), (taker, root, rest) = self._locate(origin, _PARAMETERS, _BODY), self._locate(target, _RESPONSE)
        path = self._origin(giver, *given)
        if taker == _FLOW:
            self.outputs.append(Link(giver, path, steps_of(rest), False))
            return
        _, operation, links = self.steps[taker]
        if giver >= taker or root == _RESPONSE:
            raise self._broken(
                f"a link to {clipped(target.action)!r} does not lead from an earlier step to its request"
            )
        signature = operation.signature
        if root == _PARAMETERS and not rest:
            names = [it.name for it in signature.parameters.values()]
            names += self.flow.signature.parameters if (giver, path) == (_FLOW, (_PARAMETERS,)) else ()
            places = ((name, _target(signature, root, name)) for name in dict.fromkeys(names))
            links += [Link(giver, (*path, name), place, False) for name, place in places if place]
        elif place := _target(signature, root, rest):
            links.append(Link(giver, path, place, path[0] == _RESPONSE))
        else:
            raise self._broken(f"a link leads to {clipped(target.path)!r}, which {clipped(operation.id)!r} lacks")

    def _locate(self, end: End, *of_flow: str) -> tuple[int, str, str]:
        """The step, the root and the rest of the path. An action may have the id of its flow."""
        for root, pattern in _ROOTS.items():
            if (match := pattern.match(end.path)) and len(steps_of(end.path)) < MAX_DEPTH // 2:
                rest = end.path[match.end() :]
                if through := _THROUGH_SCHEMA.match(rest):
                    rest = re.sub(r"properties\.([^.]+)", r"\1", rest[through.end() :])
                if end.action in ("", self.flow.id) and root in of_flow:
                    return _FLOW, root, rest
                if end.action in self._numbers:
                    return self._numbers[end.action], root, rest
        raise self._broken(f"a link names {clipped(end.path)!r} of {clipped(end.action)!r}, and there is no such thing")

    def _origin(self, step: int, root: str, rest: str) -> Path:
        if step != _FLOW:
            named = _parameter(self.steps[step].operation.signature, rest) if root == _PARAMETERS else None
            return named or (root, *steps_of(rest))
        return (root == _PARAMETERS and _parameter(self.flow.signature, rest)) or (root, *steps_of(rest))


def _parameter(signature: Signature, path: str) -> Path | None:
    """A parameter's own name may have dots and brackets in it."""
    steps = steps_of(path)
    for name, it in sorted(signature.parameters.items(), key=lambda it: (-len(it[1].name), it[0] != it[1].name)):
        if path == it.name or path.startswith((f"{it.name}.", f"{it.name}[")):
            return _PARAMETERS, name, *steps_of(path[len(it.name) :])
        if steps in ((it.position,), (it.position, "value")):
            return _PARAMETERS, name
    return None


def _target(signature: Signature, root: str, path: str) -> Path | None:
    """Flows are written for SDKs that take parameters and a body's fields alike, so each stands in for the other."""
    body, steps = signature.body, steps_of(path)
    if body and root == _BODY:
        return _BODY, *steps
    is_field = body and body.shape and steps and (steps[0] in body.shape.fields or body.shape.is_open)
    return _parameter(signature, path) or ((_BODY, *steps) if is_field else None)


class Progress:
    """One run of a plan. Making it raises InvalidParams for all that can be known to be wrong before the first step."""

    def __init__(self, plan: Plan, arguments: Object, supplied: Supplied) -> None:
        self.plan, self._supplied = plan, supplied
        flow = plan.flow
        values, content = split(flow.id, flow.signature, arguments)
        require(flow.id, flow.signature, values, content, supplied)
        self._trace: dict[int, Object] = {_FLOW: {_PARAMETERS: values, _BODY: content}}
        self._refuse_unused(values, content)
        for number in range(len(plan.steps)):
            self._rehearse(number)

    def _refuse_unused(self, values: Object, content: Any) -> None:
        links = [*(it for step in self.plan.steps for it in step.links), *self.plan.outputs]
        read = {tuple(map(str, it.origin[:2])) for it in links if it.step == _FLOW}
        given = [(_PARAMETERS, name) for name, it in values.items() if it is not None]
        given += [(_BODY, name) for name in (content if type(content) is dict else ())]
        if unused := [it[1] for it in given if it not in read and it[:1] not in read]:
            raise InvalidParams(f"the flow {clipped(self.plan.flow.id)!r} passes {listed(unused)} to no action")

    def _rehearse(self, number: int) -> None:
        action, _, links = self.plan.steps[number]
        if all(it.step == _FLOW or len(it.target) > 1 for it in links):
            try:
                self.request(number, rehearsing=True)
            except InvalidParams as error:
                raise InvalidParams(f"in the step {clipped(action.id)!r}: {error}") from None

    def request(self, number: int, *, rehearsing: bool = False) -> Prepared:
        _, operation, links = self.plan.steps[number]
        body = operation.signature.body
        given: Object = {_PARAMETERS: {}, _BODY: {} if body and body.shape and body.required else UNSET}
        for step, origin, target, needed in links:
            value = _STAND_IN if rehearsing and step != _FLOW else pick(self._trace[step], origin)
            if needed and value in (UNSET, None):
                path = ".".join(map(str, origin[1:]))
                raise InvalidParams(f"{clipped(self.plan.steps[step].action.id)!r} gave no {clipped(path)!r}")
            if value is not UNSET:
                given = put(given, target, value)
        self._trace[number] = given
        return operation.request(given[_PARAMETERS], given[_BODY], self._supplied)

    def is_read(self, number: int) -> bool:
        """Whether any link needs this step's answer."""
        links = (*(it for step in self.plan.steps for it in step.links), *self.plan.outputs)
        return any(it.step == number and it.origin[0] == _RESPONSE for it in links)

    def on_answer(self, number: int, value: Any) -> None:
        self._trace[number][_RESPONSE] = value

    def output(self) -> Any:
        result: Any = {}
        for step, origin, target, _ in self.plan.outputs:
            if (value := pick(self._trace[step], origin)) is not UNSET:
                result = put(result, target, value)
        return result
