"""Slices and services as a caller may see them. Nothing here holds a secret, or an address of an operator or device."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from sova.infrastructure.driver import Offer, Standing
from sova.infrastructure.reservation import Reservation
from sova.infrastructure.services import Services
from sova.infrastructure.slices import Slice
from sova.infrastructure.turnstile import Turnstile
from sova.model import call
from sova.model.json import Object
from sova.security.policy import Policy, Target
from sova.telemetry.metrics import Metrics


class Overview:
    def __init__(self, services: Services, turnstile: Turnstile, policy: Policy) -> None:
        self.keeper = services.keeper
        self._services, self._turnstile, self._policy = services, turnstile, policy

    def view(self, caller: call.Caller) -> Object:
        """Plain data: bandwidths in bits a second, and lengths of time in seconds.

        An admin sees everything. Others see their own slice, its reservations and the services open to them.
        """
        services, is_admin = self._services, caller.standing is call.Standing.ADMIN
        own = services.slices[caller.slice]
        known: dict[str, list[Reservation]] = {name: [] for name in services.offered}
        for it in self.keeper:
            known.setdefault(it.record.service, []).append(it)
        return {
            "slices": list(map(self._slice, services.slices if is_admin else [own])),
            "services": [
                self._service(name, held, held if is_admin else [it for it in held if it in services.of(own)])
                for name, held in known.items()
                if is_admin or name in own.settings.uses or self._is_open(name, caller)
            ],
        }

    def offers_any(self, caller: call.Caller) -> bool:
        return bool((self._services.offered or any(self.keeper)) and self.view(caller)["services"])

    def measure(self, metrics: Metrics) -> None:
        metrics.scraped(
            "slice_degraded",
            "Whether a slice lacks something that it asked of a service.",
            ["slice"],
            lambda: (([it.name], bool(self._problems(it))) for it in self._services.slices),
        )

    def _is_open(self, name: str, caller: call.Caller) -> bool:
        if (service := self._services.offered.get(name)) is None:
            return False
        visibility = service.settings.visibility
        named = caller.name in service.settings.callers
        return named or (visibility is not None and self._policy.shows(caller, Target(name, visibility)))

    def _problems(self, its: Slice) -> list[str]:
        return [f"{it.record.service}: {it.trouble}" for it in self._services.of(its) if it.trouble]

    def _slice(self, its: Slice) -> Object:
        settings, problems = msgspec.structs.asdict(its.settings), self._problems(its)
        return {
            "name": its.name,
            "settings": msgspec.to_builtins(settings | {"uses": list(its.settings.uses)}, enc_hook=float),
            "busy": its.busy,
            "queued": its.queued,
            "held": self._turnstile.held.get(its, 0),
            "calls": its.pulse.calls,
            "latency": its.pulse.latency(now=time.monotonic()),
            "refused": dict(its.refused),
            "degraded": bool(problems),
            "problems": problems,
        }

    def _service(self, name: str, held: Sequence[Reservation], shown: Sequence[Reservation]) -> Object:
        service = self._services.offered.get(name)
        offer: Offer | None = service.offer if service else next((it.offer for it in held if it.offer), None)
        return {
            "name": name,
            "driver": (service.recipe if service else held[-1].record.recipe).driver,
            "offer": msgspec.to_builtins(offer),
            "status": _status(held),
            "reservations": list(map(_reservation, shown)),
        }


def _status(held: Sequence[Reservation]) -> str:
    if not (wanted := [it for it in held if it.asked]):
        return "releasing" if held else "unused"
    if any(it.trouble for it in wanted):
        return "degraded"
    return "up" if all(it.grant.standing is Standing.GRANTED for it in wanted) else "requested"


def _reservation(it: Reservation) -> Object:
    grant, demand = it.grant, it.asked
    return {
        "holder": it.record.holder,
        "standing": grant.standing.value if demand else "releasing",
        "detail": it.trouble or grant.detail,
        "bandwidth": demand and demand.bandwidth,
        "replicas": demand and demand.replicas,
        "expires": grant.expires_at and datetime.fromtimestamp(int(grant.expires_at), UTC).isoformat(),
    }
