"""`sova certs`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sova.cli.output import say, show
from sova.model.errors import ConfigError

app = typer.Typer(help="Make a small authority and short-lived certificates, for mutual TLS.")


@app.callback(invoke_without_command=True)
def certs(
    client: Annotated[list[str] | None, typer.Option(help="A caller to make one for. Default: client.")] = None,
    host: Annotated[list[str] | None, typer.Option(help="A name or address of Sova, besides loopback.")] = None,
    domain: Annotated[str, typer.Option(help="The trust domain.")] = "sova.internal",
    ttl: Annotated[str, typer.Option(help="How long the certificates last.")] = "24h",
    out: Annotated[Path, typer.Option(help="The folder. An authority that is there is kept.")] = Path("certs"),
) -> None:
    """Prints the lines for sova.yaml. Run it again to renew: Sova picks up the new files."""
    from sova.model.settings import Duration, check_name
    from sova.security.identity.certificates import issue_all

    clients, out = client or ["client"], out.absolute()
    try:
        life, workloads = Duration.parse(ttl), {check_name(it): f"spiffe://{domain}/{it}" for it in clients}
        if {"ca", "server"} & {it.lower() for it in clients}:
            raise ValueError("`ca` and `server` name other files; choose another --client")
        issue_all(out, domain, life, host or [], workloads)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot make the certificates: {error}") from None

    def file(name: str) -> str:
        return json.dumps(str(out / name), ensure_ascii=False)

    say(f"The certificates in {out} last for {ttl}. Keep ca.key secret. Add this to sova.yaml:\n")
    show(f"tls:\n  cert: {file('server.pem')}\n  key: {file('server.key')}")
    show(f"  trust_domains: {{{domain}: {file('ca.pem')}}}\ncallers:")
    for name, workload in workloads.items():
        show(f'  "{name}": {{workload: "{workload}"}}')
    files = ("--cacert", out / "ca.pem", "--cert", out / f"{clients[0]}.pem", "--key", out / f"{clients[0]}.key")
    say(f"\nThen try: {shlex.join(map(str, ('curl', *files, 'https://127.0.0.1:8700/api/agents')))}")
