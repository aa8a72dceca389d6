from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sova.model.errors import InvalidAgentResponse
from sova.net import sse
from tests.wire.values import seeded

BOM = b"\xef\xbb\xbf"
LINES = [b"data: a", b"data:b", b"data:  c ", b"data", b"data: \x0b\x0c\xc2\x85", b"id: 7", b": note", b"datax: y", b""]


def parsed(chunks, limit=1 << 30):
    parser = sse.Parser(limit)
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()


def events_of(lines):
    """The HTML standard's rules, except that an event without content is no event."""
    events, data = [], []
    for line in [*lines, b""]:
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif not line:
            events, data = [*events, b"\n".join(data)], []
    return list(filter(None, events))


@seeded(400)
@given(
    st.lists(st.sampled_from(LINES), max_size=8),
    st.sampled_from([b"\n", b"\r", b"\r\n"]),
    st.sampled_from([b"", BOM]),
    st.lists(st.integers(0, 40)),
)
def test_the_events_are_the_same_however_the_bytes_are_split(lines, newline, start, cuts):
    stream = start + newline.join(lines)
    for places in (sorted(cuts), range(len(stream)), sorted([*range(len(stream))] * 2)):
        assert parsed(stream[a:b] for a, b in pairwise([0, *places, None])) == events_of(lines)


@pytest.mark.parametrize("end", [b"\n\n", b"\r\r", b"\r\n\r\n", b"\n\r", b"\r\n\n"])
def test_an_event_is_given_as_soon_as_it_ends(end):
    assert sse.Parser(100).feed(b"data: a" + end) == [b"a"]


@pytest.mark.parametrize(("line", "kept"), [(b"id: a\0b", b"7"), (b"id", b""), (b"id:8", b"8"), (b"idx: 8", b"7")])
def test_an_id_is_set_or_reset_unless_it_has_a_nul(line, kept):
    parser = sse.Parser(100)
    parser.feed(b"id: 7\n\n%b\n\n" % line)
    assert parser.last_id == kept


def test_what_is_framed_is_parsed():
    parser = sse.Parser(100)
    stream = sse.KEEP_ALIVE + sse.frame(b"{}", 2**32) + sse.KEEP_ALIVE + sse.error_frame(b"[]") + b"id: 9\n"
    assert parser.feed(stream) == [b"{}", b"[]"]
    assert parser.last_id == b"4294967296"


@pytest.mark.parametrize("chunk", [b"x" * 64, b"\ndata: " + b"x" * 57], ids=["one line", "many lines"])
def test_a_huge_event_in_small_pieces_takes_linear_time(chunk):
    """A parser that went over what it holds at each piece would have two terabytes to go over."""
    [event] = parsed([b"data: ", *[chunk] * 250_000])
    assert event.count(b"x") == chunk.count(b"x") * 250_000


@pytest.mark.parametrize("chunk", [b"x", b"data: x\n", b"data\n"])
def test_an_event_without_end_is_refused(chunk):
    with pytest.raises(InvalidAgentResponse):
        parsed([chunk] * 101, limit=100)


def test_the_limit_is_for_one_event():
    assert parsed([b"data: 12", b"34\n", b"\n: com", b"ment\n"] * 100, limit=20) == [b"1234"] * 100
