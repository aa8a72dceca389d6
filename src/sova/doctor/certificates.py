"""Whether certificates are in date. No I/O; time is passed in."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from cryptography import x509

from sova.doctor.findings import Finding, ok, problem, warning

NOTICE = timedelta(days=21)
"""A certificate that renews itself does so earlier: after two thirds of its life, or with 30 days left."""


def judge(certificates: Sequence[x509.Certificate], *, now: datetime, any_will_do: bool = False) -> Finding:
    """A chain lasts as long as its weakest link, and a bundle of authorities as long as its best."""
    it = (max if any_will_do else min)(certificates, key=lambda it: it.not_valid_after_utc)
    start, end = it.not_valid_before_utc, it.not_valid_after_utc
    if end <= now:
        return problem(f"the certificate expired on {end:%Y-%m-%d}", "renew it")
    if start > now and not any_will_do:
        return problem(f"the certificate is not valid until {start:%Y-%m-%d %H:%M} UTC", "check this machine's clock")
    if end - now < min(NOTICE, (end - start) / 4):
        return warning(f"the certificate expires on {end:%Y-%m-%d %H:%M} UTC", "renew it before then")
    return ok(f"the certificate is valid until {end:%Y-%m-%d}")
