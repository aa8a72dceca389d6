from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sova.net.address import Address, HttpUrl
from sova.net.egress import Block
from tests.wire.values import seeded

PIECES = ["https://", "[", "]", "::1", "@", ":", "80", "/", "%", "xn--", "a.example", "10.0.0.0", " ", "\0", "\u0661"]


@pytest.mark.parametrize("kind", [Address, HttpUrl, Block])
@seeded(100)
@given(text=st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
@example(text="https://[::1]@/")
def test_an_address_is_read_or_plainly_refused(kind, text):
    with suppress(ValueError):
        assert isinstance(kind.parse(text), kind)
