"""`sova slices`."""

from collections.abc import Iterator

from sova.cli.connect import Session, with_session
from sova.cli.output import show, show_json, show_table
from sova.infrastructure.settings import Bandwidth
from sova.model.json import Object


@with_session
def slices(session: Session) -> None:
    """Show the slices, and the network and compute services behind them."""
    answer = session.api("GET", "infrastructure")
    if session.as_json:
        show_json(answer)
        return
    headings = ("SLICE", "PROFILE", "RESERVE", "BUSY", "QUEUED", "HELD", "REFUSED", "STATUS")
    show_table(headings, map(_slice, answer["slices"]), empty="")
    if services := answer["services"]:
        show("")
        rows = (row for it in services for row in _service(it))
        show_table(("SERVICE", "DRIVER", "OFFERS", "HOLDER", "ASKS", "STATUS", "DETAIL"), rows, empty="")


def _slice(it: Object) -> list[str]:
    settings, counts = it["settings"], (it["busy"], it["queued"], it["held"], sum(it["refused"].values()))
    status = "degraded" if it["degraded"] else "ok"
    return [it["name"], settings["profile"] or "-", f"{settings['reserve'] * 100:g}%", *map(str, counts), status]


def _service(service: Object) -> Iterator[list[str]]:
    about = [service["name"], service["driver"], _amount(service["offer"] or {})]
    for it in service["reservations"]:
        yield [*about, it["holder"], _amount(it), it["standing"], it["detail"]]
    if not service["reservations"]:
        yield [*about, "-", "-", service["status"], ""]


def _amount(it: Object) -> str:
    if it.get("bandwidth"):
        return str(Bandwidth(it["bandwidth"]))
    return "-" if it.get("replicas") is None else f"{it['replicas']}x"
