"""Network namespaces with no name, which vanish with this process. Linux only, and they need root."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from bench import Failure

_CLONE_NEWNET = 0x40000000


def _call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise Failure(f"network namespaces need root ({os.strerror(ctypes.get_errno())})")


def _current() -> int:
    try:
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    except OSError:
        raise Failure("network namespaces need Linux") from None


@contextmanager
def _away(function: str, *arguments: int) -> Iterator[None]:
    home = _current()
    try:
        _call(function, *arguments)
        try:
            yield
        finally:
            _call("setns", home, _CLONE_NEWNET)
    finally:
        os.close(home)


class Namespace:
    def __enter__(self) -> Self:
        with _away("unshare", _CLONE_NEWNET):
            self._file = _current()
        self.run("ip link set lo up")
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def entered(self):
        """Sockets, threads and processes that this thread makes meanwhile belong to the namespace for good."""
        return _away("setns", self._file, _CLONE_NEWNET)

    def run(self, command: str) -> str:
        name, *arguments = command.split()
        if not (program := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")):
            raise Failure(f"{name} is not installed. Install it with: sudo apt-get install iproute2")
        with self.entered():
            done = subprocess.run([program, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"`{command}` failed: {done.stderr.strip()}")
        return done.stdout

    def join(self, interface: str, other: "Namespace", its_interface: str, network: str) -> None:
        """With a cable. `network` is like 10.9.1; this end gets .1 and the other .2."""
        self.run(f"ip link add {interface} type veth peer {its_interface} netns /proc/{os.getpid()}/fd/{other._file}")
        for host, (end, name) in enumerate(((self, interface), (other, its_interface)), 1):
            end.run(f"ip address add {network}.{host}/24 dev {name}")
            end.run(f"ip link set {name} up")
