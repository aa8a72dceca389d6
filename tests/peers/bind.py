"""BIND on loopback: as the primary of some zones, and as a validating resolver that asks only that primary."""

import base64
from pathlib import Path

import dns.exception
import dns.message
import dns.query
import dns.rcode
import dns.tsig
import dns.update

from tests.peers.processes import PATIENCE, Server, require

KEY = {"name": "sova-key", "secret": base64.b64encode(b"the secret of the key for tests.").decode()}
OTHER_KEY = {"name": "other-key", "secret": base64.b64encode(b"the secret of another test's key").decode()}

_APEX = "$TTL 60\n@ SOA ns hostmaster 1 60 60 600 0\n@ NS ns\nns A 127.0.0.1\n"
_COMMON = """
controls {{ }};
options {{
    directory "{folder}"; pid-file none; session-keyfile none; notify no;
    listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }}; query-source address 127.0.0.1;
    {options}
}};
"""


def _is_signed(zone):
    return zone.startswith(("signed", "bogus"))


class _Named(Server):
    ready_path = ""

    def __init__(self, folder, options, rest, zones):
        super().__init__(folder)
        self.address, self.zones = f"127.0.0.1:{self.port}", zones
        (self.folder / "hints").write_text(". 60 NS ns.\nns. 60 A 127.0.0.1\n")
        rest += "" if "." in zones else 'zone "." { type hint; file "hints"; };'
        file = self.folder / "named.conf"
        file.write_text(_COMMON.format(folder=self.folder, port=self.port, options=options) + rest)
        named = require(Path("/usr/sbin/named"), "install bind9")
        self.command = [named, "-g", "-4", "-n", "1", "-c", file]

    def ask(self, name, kind, **options):
        query = dns.message.make_query(name, kind, **options)
        return dns.query.tcp(query, "127.0.0.1", port=self.port, timeout=PATIENCE)

    def _ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"named exited with status {self.process.returncode}.")
        try:
            return all(self._serves(it) for it in self.zones)
        except (OSError, EOFError, dns.exception.DNSException):
            return False


class Primary(_Named):
    """`zones` has the text of each. They take updates with either key, and `signed` and `bogus` ones are signed."""

    def __init__(self, folder, zones):
        keys = (f'key {it["name"]} {{ algorithm hmac-sha256; secret "{it["secret"]}"; }};' for it in (KEY, OTHER_KEY))
        declared = (
            f'zone "{it}" {{ type primary; file "{it}.zone"; allow-update {{ key sova-key; key other-key; }};'
            f" {'dnssec-policy default;' if _is_signed(it) else ''} }};"
            for it in zones
        )
        options = "recursion no; dnssec-validation no; allow-transfer { 127.0.0.1; };"
        super().__init__(folder, options, "\n".join((*keys, *declared)), zones)
        for name, text in zones.items():
            (self.folder / f"{name}.zone").write_text(_APEX + text)

    def _serves(self, zone):
        """Once it is signed, which BIND marks with a private record that ends in 1."""
        if not _is_signed(zone):
            return self.ask(zone, "SOA").answer
        return any(it.data[-1:] == b"\1" for rrset in self.ask(zone, "TYPE65534").answer for it in rrset)

    def _update(self, name, change):
        zone = next(it for it in self.zones if name.endswith(it))
        update = dns.update.UpdateMessage(zone, keyring=dns.tsig.Key(KEY["name"], KEY["secret"]))
        change(update)
        assert dns.query.tcp(update, "127.0.0.1", port=self.port, timeout=PATIENCE).rcode() == dns.rcode.NOERROR

    def add(self, name, kind, text):
        self._update(name, lambda it: it.add(f"{name}.", 0, kind, text))

    def delete(self, name):
        self._update(name, lambda it: it.delete(f"{name}."))

    def dump(self, domain):
        """The lines of all records in a domain, by zone transfer, without those of DNSSEC."""
        zone = next(it for it in self.zones if domain.endswith(it))
        messages = dns.query.xfr("127.0.0.1", zone, port=self.port, relativize=False, timeout=PATIENCE)
        rrsets = [it for message in messages for it in message.answer if it.rdtype.name not in ("RRSIG", "NSEC")]
        return sorted(line for it in rrsets if str(it.name).endswith(f".{domain}.") for line in str(it).splitlines())


class Validator(_Named):
    """It trusts each signed zone's key. For one named `bogus` it expects another key, so no answer validates."""

    def __init__(self, folder, primary):
        keys = {it: primary.ask(it, "DNSKEY").answer[0][0] for it in primary.zones if _is_signed(it)}
        keys |= {it: next(iter(keys.values())) for it in keys if it.startswith("bogus")}
        anchors = (
            f'{zone} static-key {it.flags:d} 3 {it.algorithm:d} "{base64.b64encode(it.key).decode()}";'
            for zone, it in keys.items()
        )
        options = f"""
            forward only; forwarders {{ 127.0.0.1 port {primary.port}; }}; dnssec-validation yes; port {primary.port};
            max-cache-size 8m; max-ncache-ttl 0; servfail-ttl 0; synth-from-dnssec no; empty-zones-enable no;
        """
        super().__init__(folder, options, f"trust-anchors {{ {' '.join(anchors)} }};", list(primary.zones)[:1])

    def _serves(self, zone):
        return self.ask(zone, "SOA").answer
