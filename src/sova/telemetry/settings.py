"""`tracing:` in the config, and the standard OTEL_* variables that stand in for what it leaves out."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, Literal, Self, get_args

from msgspec.structs import replace

from sova.model.settings import BadSetting, Settings
from sova.model.trace import Format

log = logging.getLogger(__name__)

MISSING = "tracing needs an extra; install it with `pip install 'sova-gateway[tracing]'`"
_URL = re.compile(r"https?://(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d{1,5})?(/[!-~]*)?", re.ASCII)
_SAMPLERS = {"always_on": "1", "always_off": "0", "traceidratio": ""}


class Chance(float):
    """From 0 to 1, written so or as a percentage."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = str(value).strip()
        with suppress(ValueError):
            if 0 <= (chance := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
                return cls(chance)
        raise ValueError("expected a share of calls, like 1%, 100% or 0.25")


class TracingSettings(Settings, frozen=True, kw_only=True):
    url: str = ""
    """The OTLP collector: by default `OTEL_EXPORTER_OTLP_ENDPOINT`, or else `localhost`. Over HTTP, `/v1/traces` is
    added to a URL with no path."""
    protocol: Literal["http/protobuf", "grpc"] | None = None
    """How spans are sent: by default `OTEL_EXPORTER_OTLP_PROTOCOL`, or else `http/protobuf`."""
    headers: dict[str, str] = {}
    """Headers for the collector, such as its key. By default, `OTEL_EXPORTER_OTLP_HEADERS`."""
    service: str = ""
    """This gateway's name in traces. By default `OTEL_SERVICE_NAME`, or else `sova`."""
    sample: Chance | None = None
    """The share of requests that is traced. By default `OTEL_TRACES_SAMPLER` and its argument decide, or else it is
    1%, and one message a second besides."""
    follow: int | None = None
    """Requests a second that one caller may have traced by asking: 20 by default, and five times that for all
    callers together. With 0, which an `OTEL_TRACES_SAMPLER` without `parentbased_` implies, only `sample` counts."""
    propagate: tuple[Format, ...] = ()
    """The trace formats that agents are sent, besides those that the caller used. By default `OTEL_PROPAGATORS`, or
    else `tracecontext`."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    def __post_init__(self) -> None:
        if self.url and not _URL.fullmatch(self.url):
            raise BadSetting(("url",), "expected a URL like http://127.0.0.1:4318; a key goes in `headers`")
        if self.follow is not None and self.follow < 0:
            raise BadSetting(("follow",), "expected 0 or more")
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[A-Za-z0-9_.-]+", name) and value.isascii() and value.isprintable()):
                raise BadSetting(("headers",), "a header is a plain name and one line of ASCII")
        if not is_installed():
            raise ValueError(MISSING)


def is_installed() -> bool:
    try:
        return all(find_spec(f"opentelemetry.exporter.otlp.proto.{it}") for it in ("http", "grpc"))
    except ModuleNotFoundError:
        return False


def in_effect(given: TracingSettings | None, environment: Mapping[str, str]) -> TracingSettings | None:
    """None if tracing is off. A variable that is of no use is passed over with a warning, as OpenTelemetry asks.

    The exporter itself reads those for its endpoint, headers, TLS, compression and timeout.
    """

    def read(*names: str) -> str:
        return next(filter(None, (environment.get(f"OTEL_{it}", "").strip().lower() for it in names)), "")

    if read("SDK_DISABLED") == "true":
        return None
    if given is None:
        exporters = read("TRACES_EXPORTER").replace(" ", "")
        named = read("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
        if not ("otlp" in exporters.split(",") if exporters else named):
            return None
        if not is_installed():
            log.warning("OTEL_* variables name a collector, but %s", MISSING)
            return None
        given = TracingSettings()
    sampler = read("TRACES_SAMPLER")
    share = _SAMPLERS.get(sampler.removeprefix("parentbased_"), sampler)
    propagators = [it.strip() for it in read("PROPAGATORS").split(",")]
    variables = {
        "protocol": ("EXPORTER_OTLP_PROTOCOL", read("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")),
        "sample": ("TRACES_SAMPLER", sampler and (share or read("TRACES_SAMPLER_ARG") or "1")),
        "follow": ("TRACES_SAMPLER", "0" if sampler in _SAMPLERS else ""),
        "propagate": ("PROPAGATORS", [it for it in propagators if it in get_args(Format)]),
    }
    for key, (variable, value) in variables.items():
        if value and getattr(given, key) in (None, ()):
            try:
                given = replace(given, **{key: getattr(TracingSettings.read({key: value}), key)})
            except BadSetting as error:
                log.warning("OTEL_%s is passed over: %s", variable, error.problem)
    return given
