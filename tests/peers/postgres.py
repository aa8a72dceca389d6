"""A real PostgreSQL on loopback.

with Postgres() as server:
    store = Store(server.new_database())
"""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.peers.processes import PATIENCE, free_port_pair, require, wait_until

_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",  # Tests stop the server, never the machine.
}


def _programs():
    """The folder that holds the server. Debian keeps it off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda it: float(it.parts[-3]))
    initdb = Path(shutil.which("initdb") or (installed[-1] if installed else "initdb"))
    return require(initdb, "install PostgreSQL").resolve().parent


class Postgres:
    def __init__(self, *, follows=None, under=None, **settings):
        """With `follows`, it is a standby of that server. Its folder is made `under` that one."""
        self.port = free_port_pair()
        self._follows, self._under, self._settings = follows, under, _SETTINGS | settings
        self._programs = _programs()
        self._numbers = itertools.count(1)
        # It refuses to run as root.
        self._account = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        # pytest's own folder is closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="sova-postgres-", dir=self._under))
        try:
            if self._account:
                shutil.chown(self._folder, "postgres")
            if self._follows:
                self.copy(self._follows)
            else:
                self._run("initdb", "--username=sova", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
            self.start()
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = (f"--{name}={value}" for name, value in self._settings.items())
        self._process = self._launch("postgres", f"--port={self.port}", *settings)
        try:
            wait_until(self._ready, "PostgreSQL to start")
        except BaseException as error:
            self.stop()
            error.add_note(self._log())
            raise

    def stop(self):
        """An immediate shutdown: connections break, and the next start recovers as from a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE)

    @property
    def pid(self):
        return self._process.pid

    def copy(self, primary):
        """While it is stopped. It then starts as a standby of the other server."""
        shutil.rmtree(self._folder / "data", ignore_errors=True)
        source = f"--dbname={primary.url('postgres')}"
        self._run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")

    def new_database(self):
        """Returns the URL of an empty database."""
        name = f"store_{next(self._numbers)}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, database):
        return f"postgresql://sova@127.0.0.1:{self.port}/{database}"

    def _connect(self):
        return psycopg.connect(self.url("postgres"), autocommit=True)

    def _run(self, program, *options):
        if self._launch(program, *options).wait(4 * PATIENCE):
            raise RuntimeError(self._log())

    def _launch(self, program, *options):
        with (self._folder / "output.log").open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, "-D", self._folder / "data", *options],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account,
            )

    def _log(self):
        return (self._folder / "output.log").read_text()

    def _ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"PostgreSQL exited with status {self._process.returncode}.")
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True
