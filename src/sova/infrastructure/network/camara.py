"""What CAMARA's APIs have in common."""

from datetime import UTC, datetime

from sova.infrastructure.driver import Claim
from sova.model.json import Object

SINK_LIFE = 10 * 365 * 86400
"""The secret lasts as long as its reservation, but the API wants a date."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).isoformat().replace("+00:00", "Z")


def seconds_of(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def sink_of(claim: Claim) -> str | None:
    """CAMARA sends news only over HTTPS."""
    return claim.callback if claim.callback.startswith("https://") else None


def sink_fields(claim: Claim) -> Object:
    credential = {
        "credentialType": "ACCESSTOKEN",
        "accessTokenType": "bearer",
        "accessToken": claim.secret,
        "accessTokenExpiresUtc": timestamp(claim.at + SINK_LIFE),
    }
    return {"sink": claim.callback, "sinkCredential": credential} if sink_of(claim) else {}
