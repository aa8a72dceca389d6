"""Properties of the translators."""

import copy
import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sova.model.content import Artifact, Message, Part, Request
from sova.model.description import Description, Skill
from sova.model.errors import InvalidAgentResponse
from sova.model.ids import new_id
from sova.model.task import ArtifactUpdate
from sova.protocols.agui.wire import input as agui
from sova.protocols.agui.wire.patch import Patcher
from sova.protocols.chat.content import add_background, linked_file
from sova.protocols.chat.prose import Prose, Told, data_url, markdown
from sova.protocols.openai.wire import messages as openai
from sova.protocols.openai.wire.completion import as_chunk, as_whole, pack, unpack, words_of
from sova.protocols.openai.wire.handle import take_handles, write_handle

quick = settings(max_examples=50, derandomize=True, deadline=None, database=None)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a`~/", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a0~/", max_size=2), inner, max_size=3),
    max_leaves=8,
)
names = st.text(min_size=1, max_size=12)


@st.composite
def cut_up(draw):
    text = draw(st.text(min_size=1))
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=5)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


@quick
@given(cut_up(), st.text())
def test_a_whole_artifact_after_its_chunks_is_not_told_twice(pieces, more):
    prose, told, whole = Prose(), Told(), "".join(pieces) + more
    updates = [ArtifactUpdate(Artifact("a", [Part(it)]), append=at > 0) for at, it in enumerate(pieces)]
    updates += [ArtifactUpdate(Artifact("a", [it])) for it in (Part(whole), Part(data=1))]
    assert "".join(prose.add(*told.news(it)) for it in updates) == f"{whole}\n\n```json\n1\n```"


@quick
@given(names, st.text(), values)
def test_no_name_address_or_value_breaks_out_of_its_markdown(name, path, value):
    [_, inline, _] = MarkdownIt().parse(markdown(Part(url=f"https://example.com/{path}", filename=name)))
    assert re.fullmatch("link_open(text)*link_close", "".join(it.type for it in inline.children))
    [fence] = MarkdownIt().parse(markdown(Part(data=value)))
    assert json.loads(fence.content) == value


@quick
@given(st.binary(), st.sampled_from(["application/pdf", "text/plain; charset=x", "a/b,c"]), names)
def test_files_cross_exactly(content, media_type, name):
    file = Part(raw=content, media_type=media_type, filename=name)
    assert linked_file(data_url(file), "", name) == file
    for protocol in agui, openai:
        assert protocol.read_content(protocol.write_content([Part(name), file])) == [Part(name), file]


@quick
@given(st.text(), st.integers(1, 999))
def test_a_handle_comes_off_as_it_went_on(text, turn):
    task_id = new_id()
    marked = text + write_handle(task_id, turn)
    quoting = {"role": "user", "content": [{"type": "text", "text": text + write_handle(new_id(), 1)}]}
    messages = [{"role": "assistant", "content": marked}, quoting]
    assert take_handles(messages) == (task_id, turn, 0)
    assert messages[0]["content"] == quoting["content"][0]["text"] == text


@quick
@given(cut_up())
def test_chunks_add_up_to_their_completion(pieces):
    def chunk(finish_reason=None, **delta):
        return {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    chunks = [chunk(content=it, tool_calls=[{"index": 0, "id": "c", "function": {"arguments": it}}]) for it in pieces]
    chunks.append(chunk("tool_calls"))
    assert [unpack(pack(copy.deepcopy(it))) for it in chunks] == chunks
    text, whole = "".join(pieces), as_whole(chunks)
    calls = [{"id": "c", "function": {"arguments": text}}]
    assert words_of(whole) == {"role": "assistant", "content": text, "tool_calls": calls}
    assert as_whole([as_chunk(whole)]) == whole


@pytest.mark.parametrize("place", [{}, {"index": 0}])
def test_tool_calls_that_differ_only_in_their_ids_stay_apart(place):
    def call(arguments, **fields):
        return {**fields, "function": {"arguments": arguments} | ({"name": "f"} if fields else {})}

    pieces = [call('{"a":', id="a"), call("1}"), call('{"b":2}', id="b")]
    whole = as_whole([{"choices": [{"delta": {"tool_calls": [it | place]}}]} for it in pieces])
    assert words_of(whole)["tool_calls"] == [call('{"a":1}', id="a"), call('{"b":2}', id="b")]


def test_skills_that_are_functions_get_their_one_part():
    request = Request(Message(parts=[Part("Oslo")]))
    add_background(request, [("system", [Part("Be brief.")])], Description("", skills=[Skill(input_schema={"a": 1})]))
    assert (request.message.parts, request.metadata) == ([Part("Oslo")], {"sova.background": "system: Be brief."})


def places(value, pointer=""):
    yield pointer, value
    children = value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    for key, child in children:
        yield from places(child, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")


@quick
@given(values, values)
def test_a_patch_can_be_undone_and_never_changes_its_input(document, other):
    before, patched = copy.deepcopy(document), Patcher().patched
    for path, value in places(before):
        changed = patched(document, [{"op": "replace", "path": path, "value": other}])
        assert dict(places(changed))[path] == other
        undo = [{"op": "remove", "path": path}, {"op": "add", "path": path, "value": value}]
        assert patched(changed, [{"op": "test", "path": path, "value": other}, *undo]) == document == before


def test_patches_move_and_copy_within_bounds():
    steps = [{"op": "copy", "from": "/a", "path": "/b"}, {"op": "move", "from": "/a/0", "path": "/b/-"}]
    assert Patcher().patched({"a": [1, 2]}, steps) == {"a": [2], "b": [1, 2, 1]}
    for wrong in [
        {"op": "add", "path": "/a/2", "value": 0},
        {"op": "remove", "path": "/a/00"},
        {"op": "replace", "path": "/b", "value": 0},
        {"op": "move", "from": "/a", "path": "/a/0"},
        {"op": "test", "path": "/a", "value": [True]},
    ]:
        with pytest.raises(LookupError):
            Patcher().patched({"a": [1]}, [wrong])
    with pytest.raises(InvalidAgentResponse):
        Patcher().patched(["x" * 1000], [{"op": "copy", "from": "", "path": "/-"}] * 60)
