"""Bytes for a parser: proper ones with a few places changed, and random ones."""

from hypothesis import given
from hypothesis import strategies as st

from tests.wire import values

_EDGES = st.sampled_from([b"", b"\0", b"\x7f", b"\x80", b"\xff", b"\xff\xff", b"\xed\xa0\x80"])
_EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.sampled_from([0, 1, 1, 2, 999]), _EDGES | st.binary(max_size=3)), max_size=3
)


def damaged(proper):
    def edited(data, edits):
        for place, length, new in edits:
            at = place % (len(data) + 1)
            data = data[:at] + new + data[at + length :]
        return data

    spoiled = st.builds(edited, st.sampled_from(proper), _EDITS)
    return st.one_of(spoiled, spoiled.map(bytes), spoiled.map(bytes), st.binary(max_size=40))


def drawn(strategy, count):
    """For a test whose examples share an event loop, or a node."""
    found = []
    values.seeded(count)(given(strategy)(lambda it: found.append(it)))()
    return found
