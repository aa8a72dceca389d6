import uuid
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sova.model import json
from sova.model.errors import InvalidRequest, MalformedJson
from sova.model.ids import derived_id, digest, new_id
from tests.wire.values import documents, seeded, wire


@seeded(200)
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?", fullmatch=True))
def test_no_number_loses_a_digit_or_becomes_an_integer(text):
    written = json.encode(json.decode(text.encode())).decode()
    assert Decimal(written) == Decimal(text)
    assert written.lstrip("-").isdigit() == text.lstrip("-").isdigit()


@seeded(100)
@given(documents())
def test_a_document_comes_back_the_same(document):
    assert repr(wire(document)) == repr(document)


def test_a_byte_order_mark_is_skipped():
    assert json.decode(b'\xef\xbb\xbf{"a": 1}') == {"a": 1}


@pytest.mark.parametrize(
    "data",
    [b"", b"{} {}", b"[1,]", b"NaN", b'"\xff"', b'"\\ud800"', b'"\0"', b"1e" + b"9" * 30, b"9" * 5000],
    ids=lambda data: ascii(data[:10]),
)
def test_what_cannot_be_held_exactly_is_refused(data):
    with pytest.raises(MalformedJson):
        json.decode(data)


@pytest.mark.parametrize("padding", [0, 5000, 70_000])
@pytest.mark.parametrize(("opening", "core", "closing"), [(b"[", b"", b"]"), (b'{"":', b"0", b"}")])
def test_128_levels_are_read_and_129_are_not(opening, core, closing, padding):
    def nested(levels):
        return opening * levels + core + closing * levels

    assert json.encode(json.decode(nested(128) + b" " * padding)) == nested(128)
    for levels in (129, 100_000):
        with pytest.raises(InvalidRequest, match="more than 128 levels"):
            json.decode(nested(levels) + b" " * padding)


def test_brackets_in_text_or_side_by_side_are_not_depth():
    document = ["[" * 200, *[[]] * 200]
    assert wire(document) == document


def test_ids_are_uuids_and_new_ones_sort_by_age():
    made = [new_id() for _ in range(100)]
    assert len(set(made)) == len(made)
    assert [it[:18] for it in made] == sorted(it[:18] for it in made)
    assert [uuid.UUID(it).version for it in (made[0], derived_id("a"))] == [7, 8]


def test_a_digest_tells_where_each_name_ends():
    assert len({digest("ab"), digest("a", "b"), digest("a", content=b"b"), digest("ab", "")}) == 4


@pytest.mark.parametrize("text", ["", "[{" * 20, '"[' * 20, "\\", '\\"[[[[[[[[[[[[\\\\'])
def test_brackets_count_toward_the_limit_only_outside_strings(monkeypatch, text):
    monkeypatch.setattr(json, "MAX_CONTAINERS", 200)
    document = [{text: text} for _ in range(199)]
    assert json.decode(json.encode(document)) == document
    with pytest.raises(InvalidRequest, match="objects and arrays"):
        json.decode(json.encode([*document, []]))
