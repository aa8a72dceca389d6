"""Text stays text in records, and a proof holds only for the challenge that it answers."""

import base64

import aid_py
import dns.zone
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from sova.discovery.dns import aid, proof, records
from sova.discovery.dns.zone import label_of
from sova.model.errors import Unreachable
from sova.model.settings import NAME

quickly = settings(max_examples=60, derandomize=True, deadline=None, database=None)
TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from('";\\\n()=$@ '), min_size=1, max_size=600)
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PUBLIC = KEY.public_key().public_bytes_raw()
CHALLENGE = proof.Challenge(URL("https://a.test:8443/mcp?x=1"), 'a "nonce"', "a.test")


@quickly
@given(TEXT, st.integers(1, 20))
def test_any_text_comes_back_from_a_zone_file(text, times):
    written = records.txt(text * times), records.svcb(URL("https://a.test"), "a2a", {65400: text})
    lines = "\n".join(str(records.Record("x.a.test", 1, it)) for it in written)
    read = [it for *_, it in dns.zone.from_text(lines, "a.test", relativize=False, check_origin=False).iterate_rdatas()]
    assert read == list(written) and records.joined(read[0]) == text * times


@quickly
@given(TEXT)
def test_any_title_makes_a_record_that_the_reference_parser_takes(title):
    record = aid.written("https://a.test/x;k=y", "a2a", title, keyed=True, key=PUBLIC)
    theirs = aid_py.parse(str(record))
    assert (theirs["uri"], theirs.get("desc", ""), theirs["pka"]) == ("https://a.test/x%3Bk=y", record.s, record.k)
    assert aid.select([str(record)]) == record


@quickly
@given(st.from_regex(NAME, fullmatch=True))
def test_every_name_has_a_label_of_its_own(name):
    label = label_of(name)
    assert len(label) <= 62 and label.replace("-", "").isalnum() and label == label.lower().strip("-")
    assert label != label_of(name.swapcase()) or name == name.swapcase()


def verify(challenge=CHALLENGE, *, status=401, now=1000, edit=("", ""), signed=CHALLENGE):
    headers = {name: it.replace(*edit) for name, it in proof.answer(signed, 401, KEY, now=1000).items()}
    return proof.verify(challenge, status, headers, PUBLIC, now=now)


def test_a_proof_says_whether_it_vouches_for_the_domain():
    assert (verify(), verify(signed=CHALLENGE._replace(domain=""))) == (True, False)


@pytest.mark.parametrize(
    "change",
    [
        {"challenge": CHALLENGE._replace(nonce="another")},
        {"challenge": CHALLENGE._replace(domain="b.test")},
        {"challenge": CHALLENGE._replace(domain="")},
        {"challenge": CHALLENGE._replace(endpoint=URL("https://a.test/mcp?x=1"))},
        {"status": 200},
        {"now": 1100},
        {"now": 900},
        {"edit": ("no-store", "private")},
        {"edit": ("expires=1060", "expires=1061")},
        {"edit": ("created=1000", 'created="1000"')},
        {"edit": (' "@status"', "")},
        {"edit": (";tag=", ';tag="x";tag=')},
        {"edit": ("aid-pka=", "other=")},
    ],
    ids=str,
)
def test_a_proof_of_anything_else_is_refused(change):
    with pytest.raises(Unreachable):
        verify(**change)


def test_a_proof_for_aid1_is_checked_as_the_reference_client_checks_it():
    names, date = ["AID-Challenge", "@method", "@target-uri", "host", "date"], "Thu, 01 Jan 1970 00:16:40 GMT"
    asked = {"target_uri": str(CHALLENGE.endpoint), "host": "a.test:8443", "challenge": CHALLENGE.nonce}
    base = aid_py.pka._build_signature_base(
        names, created=1000, keyid="g1", alg="ed25519", method="GET", date=date, **asked
    )
    params = base.decode().rpartition('"@signature-params": ')[2]
    headers = {"signature-input": f"sig={params}", "signature": f"sig=:{base64.b64encode(KEY.sign(base)).decode()}:"}
    proof.verify_legacy(CHALLENGE, headers, PUBLIC, "g1", now=1000)
    for challenge, kid, now in (
        (CHALLENGE, "g2", 1000),
        (CHALLENGE._replace(nonce="x"), "g1", 1000),
        (CHALLENGE, "g1", 1),
    ):
        with pytest.raises(Unreachable):
            proof.verify_legacy(challenge, headers | {"date": date}, PUBLIC, kid, now=now)
