"""Connecting to a server and saying nothing. Unlike `sova.net.client`, whose errors reach callers, it tells why not."""

import asyncio
import os
import socket
import ssl
from datetime import UTC, datetime

from cryptography import x509
from yarl import URL

from sova.doctor import certificates
from sova.doctor.findings import Finding, Findings, ok, problem
from sova.net.address import Address
from sova.net.tls import ClientTls

_EXPIRED, _NOT_YET, _WRONG_NAME, _WRONG_ADDRESS = 10, 9, 62, 64
"""OpenSSL's X509_V_ERR codes."""
_REMEDIES = {
    _EXPIRED: "renew it",
    _NOT_YET: "check this machine's clock",
    **dict.fromkeys(
        (_WRONG_NAME, _WRONG_ADDRESS), "use a name that the certificate has, or have it issued for this one"
    ),
}


async def connect(url: URL, tls: ClientTls | None, authority: str = "`tls.ca`") -> Finding:
    """For an address that the operator named. `authority` says how they would name a private one."""
    place = Address(url.raw_host or "", url.port or 0)
    context = (tls or ClientTls()).context() if url.scheme in ("https", "wss") else None
    try:
        _, writer = await asyncio.open_connection(place.host, place.port, ssl=context)
    except (socket.gaierror, UnicodeError):
        return problem(f"the name {place.host} does not resolve", "check its spelling, and this machine's DNS")
    except ssl.SSLCertVerificationError as error:
        remedy = f"have it send its whole chain, or give its authority with {authority}"
        text = f"the certificate of {place} is refused: {error.verify_message.rstrip('.')}"
        return problem(text, _REMEDIES.get(error.verify_code, remedy))
    except ssl.SSLError as error:
        text = f"the TLS handshake with {place} fails: {str(error.reason).lower().replace('_', ' ')}"
        return problem(text, "if it serves plain HTTP, write http://")
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else "no address of it answers"
        return problem(f"cannot connect to {place}: {cause}", "start it, or check the host, the port and any firewall")
    secured = writer.get_extra_info("ssl_object")
    shown = secured and secured.getpeercert(binary_form=True)
    writer.transport.abort()
    if not shown:
        return ok(f"{place} takes connections")
    return certificates.judge([x509.load_der_x509_certificate(shown)], now=datetime.now(UTC))


async def through(url: str, tls: ClientTls | None, then: Findings) -> Findings:
    """Goes on only if there is a connection, and speaks of that only if something is amiss."""
    if URL(url).scheme in ("http", "https", "ws", "wss") and (found := await connect(URL(url), tls)).level != "ok":
        yield found
        if found.level == "problem":
            return
    async for it in then:
        yield it
