"""A root's keys are read in the forms in which people have them."""

import json

import pytest
from joserfc import jwk

from sova.model.settings import BadSetting
from sova.security.identity.certificates import issue_all
from sova.security.trust.settings import Root

KEYS = [jwk.ECKey.generate_key(private=False), jwk.OKPKey.generate_key(private=False)]
PEM = b"".join(it.as_pem() for it in KEYS)
SET = json.dumps({"keys": [it.as_dict() for it in KEYS]}).encode()
BOM = b"\xef\xbb\xbf"


def read(folder, content):
    (folder / "keys").write_bytes(content)
    return [jwk.import_key(it).thumbprint() for it in Root.read({"keys": str(folder / "keys")}).keys]


@pytest.mark.parametrize("content", [PEM, BOM + PEM.replace(b"\n", b"\r\n"), SET, BOM + SET], ids=range(4))
def test_every_key_in_a_file_counts(tmp_path, content):
    assert read(tmp_path, content) == [it.thumbprint() for it in KEYS]


def test_of_a_chain_of_certificates_only_the_first_counts(tmp_path):
    issue_all(tmp_path, "a.test", 60, [], {})
    own = jwk.ECKey.import_key((tmp_path / "server.key").read_bytes()).thumbprint()
    assert read(tmp_path, (tmp_path / "server.pem").read_bytes() + (tmp_path / "ca.pem").read_bytes()) == [own]


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"keys": 1}', PEM[:-20], jwk.ECKey.generate_key().as_pem(private=True)], ids=range(5)
)
def test_a_file_that_is_not_all_public_keys_is_refused(tmp_path, content):
    with pytest.raises(BadSetting, match=r"keys\.0: expected public keys"):
        read(tmp_path, content)
