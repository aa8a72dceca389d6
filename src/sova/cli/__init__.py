"""The `sova` command. Each command loads what it needs when it runs, so that the others start quickly."""

import io
import sys

import typer

from sova.cli import (
    add,
    agents,
    audit,
    call,
    certs,
    conduct,
    console,
    demo,
    describe,
    dial_in,
    directory,
    discover,
    dns,
    doctor,
    files,
    find,
    keys,
    label,
    login,
    mcp,
    nodes,
    oscore,
    peers,
    policy,
    schema,
    serve,
    slices,
    store,
    systems,
    tasks,
    topics,
    trust,
)
from sova.cli.output import say
from sova.model.errors import SovaError

app = typer.Typer(
    help="Sova: a gateway and directory for AI agents.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serve.serve, demo.demo, agents.agents, add.add, agents.remove, find.find, call.call, describe.describe):
    app.command()(command)
for command in (mcp.mcp, login.login, login.logout, slices.slices):
    app.command()(command)
app.command()(dial_in.connect)
app.command()(discover.discover)
app.command()(discover.sources)
app.command()(label.label)
app.command()(peers.peers)
app.command()(nodes.nodes)
app.command()(console.console)
app.command()(doctor.doctor)
app.command()(schema.schema)
app.command()(systems.plan)
app.command()(systems.apply)
app.add_typer(systems.app, name="systems")
app.command()(oscore.oscore)
app.add_typer(tasks.app, name="tasks")
app.add_typer(files.app, name="files")
app.add_typer(topics.app, name="topics")
app.add_typer(directory.app, name="directory")
app.add_typer(dns.app, name="dns")
app.add_typer(keys.app, name="keys")
app.add_typer(policy.app, name="policy")
app.add_typer(trust.app, name="trust")
app.add_typer(conduct.app, name="conduct")
app.add_typer(certs.app, name="certs")
app.add_typer(audit.app, name="audit")
app.add_typer(store.app, name="store")


def main() -> None:
    # Stray bytes are refused where they are read, and what a terminal cannot show is escaped.
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    try:
        app(prog_name="sova")
    except SovaError as error:
        say(f"sova: {error}" + (f" (task {error.task_id})" if error.task_id not in str(error) else ""))
        sys.exit(1)
