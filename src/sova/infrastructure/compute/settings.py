"""What an operator says of an agent that runs on demand."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from sova.model.paths import located
from sova.model.settings import BadSetting, Duration, Settings
from sova.net.address import Address, AgentUrl, HttpUrl
from sova.net.tls import ClientTls

PORT = "{port}"
MAX_REPLICAS = 256
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_OPEN_PORT = re.compile(r"[^/]*//[^/?#]*:\{port\}(?![^/?#])")
_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def has_open_port(url: str | None) -> bool:
    return bool(url and _OPEN_PORT.match(url))


def at_port(url: str, port: int) -> HttpUrl:
    return HttpUrl(url.replace(PORT, str(port)) if has_open_port(url) else url)


class ReplicaUrl(AgentUrl):
    """Its port may be left open, for Sova to choose."""

    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = str(value).strip()
        AgentUrl.parse(at_port(text, 1))
        return cls(text)


class ScaleSettings(Settings, frozen=True, kw_only=True):
    min: int = 0
    """The fewest replicas."""
    max: int = 1
    """The most replicas."""
    idle: Duration = Duration(300)
    """How long a replica must have been spare before it is stopped."""
    ready: Duration = Duration(60)
    """How long a new replica may take to answer."""
    question: Duration = Duration(24 * 3600)
    """How long a task that waits for its caller keeps its replica running."""
    stop: Duration = Duration(10)
    """The time from SIGTERM to SIGKILL."""
    orphan: Duration = Duration(60)
    """How long a process outlives Sova, so that the next one can take up its tasks."""

    def __post_init__(self) -> None:
        if not 1 <= self.max <= MAX_REPLICAS:
            raise BadSetting(("max",), f"expected 1 to {MAX_REPLICAS}")
        if not 0 <= self.min <= self.max:
            raise BadSetting(("min",), "expected 0 or more, and no more than `max`, which is 1 by default")


class TokenFile(str):
    """It is read for each request, because Kubernetes replaces the token before it expires."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, str) or not os.access(file := located(value), os.R_OK) or not file.is_file():
            raise ValueError("cannot read that file; name the one that holds the token")
        return cls(file)


def check_object_name(key: str, name: str) -> None:
    if not _OBJECT_NAME.fullmatch(name):
        raise BadSetting((key,), "expected a name of small letters, digits, - and .")


class ClusterSettings(Settings, frozen=True, kw_only=True):
    """How to reach a Kubernetes API server."""

    namespace: str = "default"
    """The Kubernetes namespace. In a pod, by default that pod's."""
    server: HttpUrl | None = None
    """The URL of the API server. By default that of the cluster which Sova runs in, with its pod's token and
    authority.
    """
    token: str = ""
    """A bearer token for the API server."""
    token_file: TokenFile | None = None
    """A file that holds the token. It is read for each request, so it may be replaced."""
    tls: ClientTls | None = None
    """`ca` for the API server's authority, and `cert` and `key` for a client certificate."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, dict) or value.get("server") or not (own := _own_cluster()):
            return value
        if value.get("token"):
            del own["token_file"]
        return own | {name: it for name, it in value.items() if it is not None}

    def __post_init__(self) -> None:
        check_object_name("namespace", self.namespace)
        if not self.server:
            raise ValueError("Sova is not in a pod with a service account; give `server`, and `token` or `token_file`")
        if self.token and self.token_file:
            raise ValueError("give either `token` or `token_file`")
        if not (self.token.strip().isascii() and self.token.strip().isprintable()):
            raise BadSetting(("token",), "use one line of ASCII")
        if (self.token or self.token_file) and not self.server.lower().startswith("https:"):
            raise BadSetting(("server",), "a token is sent only over TLS; use https://")


class KubernetesSettings(ClusterSettings, frozen=True, kw_only=True):
    deployment: str
    """The Deployment that Sova sizes."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return super().expand({"deployment": value} if isinstance(value, str) else value)

    def __post_init__(self) -> None:
        check_object_name("deployment", self.deployment)
        super().__post_init__()

    @property
    def url(self) -> str:
        server = str(self.server).rstrip("/")
        return f"{server}/apis/apps/v1/namespaces/{self.namespace}/deployments/{self.deployment}"


def check_deployments(agents: Mapping[str, KubernetesSettings]) -> None:
    first: dict[str, str] = {}
    for name, it in agents.items():
        if (other := first.setdefault(it.url, name)) != name:
            problem = f"{other!r} sizes the same Deployment, and would stop this one's pods; give each its own"
            raise BadSetting(("agents", name, "kubernetes"), problem)


def _own_cluster() -> dict[str, Any]:
    try:
        address = Address(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except (KeyError, OSError):
        return {}
    return {
        "server": f"https://{address}",
        "namespace": namespace,
        "token_file": str(SERVICE_ACCOUNT / "token"),
        "tls": {"ca": str(SERVICE_ACCOUNT / "ca.crt")},
    }
