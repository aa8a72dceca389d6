"""Sova's HTB tree on one interface, by way of `tc`. Every method blocks.

    50fa:          the qdisc, known as Sova's by this handle
    └── 50fa:1     the link
        ├── 50fa:2     all that bears no mark
        └── 50fa:NNNN  a slice, whose sockets name it in SO_PRIORITY

Each leaf has its own queue, so a packet never waits behind those of another class. That queue is a token bucket, so
generous that it hardly holds anything back, for the sake of a side effect: it cuts up the 64 KiB lumps in which TCP
hands over bulk data. HTB would send each whole, and an urgent packet would wait behind it for 26 ms of a 20 Mbit/s
link.
"""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import subprocess

from sova.infrastructure.driver import DriverError
from sova.model.json import Object

MAJOR = 0x50FA
LINK, UNMARKED = 1, 2
MINORS = range(0x10, 0x5000)
"""Of slices. The number is also the handle of the class's queue, and its filters' preference, plus 0x8000 for IPv6."""
FLOOR = 0.01
"""The share of the link that a class with no bandwidth is sure of, so that priority starves nobody."""
UNMARKED_PRIORITY = 2
MIN_QUEUE = 1_500_000
"""Bytes, like the kernel's usual 1,000 packets."""
TIMEOUT = 10.0

_SIOCGIFMTU = 0x8921
_HANDLE = f"{MAJOR:x}:"


def class_id(minor: int) -> str:
    return f"{_HANDLE}{minor:x}"


class Htb:
    def __init__(self, interface: str) -> None:
        self._interface = interface

    def check(self) -> None:
        """Changes nothing: the kernel tests privilege before it finds that there is no such qdisc to change."""
        self._is_ours()
        try:
            self._tc("qdisc", "change", "parent", class_id(0xFFFF), "pfifo")
        except DriverError as error:
            if "not permitted" in str(error):
                raise DriverError("`tc` needs CAP_NET_ADMIN; run Sova with that capability, or as root") from None

    def classes(self) -> set[int]:
        """The minor numbers in Sova's tree, whoever made them."""
        return {int(it, 16) for it in re.findall(rf"(?m)^class htb {_HANDLE}(\w+) ", self._tc("class", "show"))}

    def put(self, minor: int, *, link: float, rate: float | None, priority: int, dscp: int) -> None:
        if not self._is_ours():
            self._tc("qdisc", "add", "root", "handle", _HANDLE, "htb", "default", f"{UNMARKED:x}")
        self._put_class(LINK, _HANDLE, link, link, UNMARKED_PRIORITY)
        self._put_class(UNMARKED, class_id(LINK), FLOOR * link, link, UNMARKED_PRIORITY)
        self._put_class(minor, class_id(LINK), rate or FLOOR * link, link, priority)
        for leaf in (UNMARKED, minor):
            self._put_queue(leaf, link)
        self._remove_filters(minor)
        if dscp:
            for preference, protocol, field in ((minor, "ip", "ip dsfield"), (minor | 0x8000, "ipv6", "ip6 priority")):
                where = ("parent", _HANDLE, "protocol", protocol, "pref", str(preference))
                match = ("match", *field.split(), hex(dscp << 2), "0xfc")
                self._tc("filter", "add", *where, "u32", *match, "flowid", class_id(minor))

    def remove(self, minor: int) -> None:
        """The qdisc goes with the last slice, unless somebody else has added a class or a filter to it."""
        if self._root() != (_HANDLE, "htb"):
            return
        self._remove_filters(minor)
        if minor in (classes := self.classes()):
            self._tc("class", "del", "classid", class_id(minor))
        if classes <= {LINK, UNMARKED, minor} and not self._filters():
            self._tc("qdisc", "del", "root", "handle", _HANDLE)

    def _put_class(self, minor: int, parent: str, rate: float, ceiling: float, priority: int) -> None:
        rates = ("rate", f"{max(rate, 1000):.0f}bit", "ceil", f"{ceiling:.0f}bit")
        turn = ("prio", str(min(7, max(0, 4 - priority))), "quantum", "1514")  # HTB serves 0 first.
        self._tc("class", "replace", "parent", parent, "classid", class_id(minor), "htb", *rates, *turn)

    def _put_queue(self, minor: int, link: float) -> None:
        """One that somebody else has put in its place stays."""
        handle, parent = f"{minor:x}:", class_id(minor)
        if any(it.get("parent") == parent and it["handle"] not in (handle, "0:") for it in self._qdiscs()):
            return
        a_millisecond = round(link / 8000)
        # No more than a lump leaves in one piece, and a single packet that is larger is dropped.
        lump, queue = max(2 * self.mtu(), a_millisecond), max(MIN_QUEUE, 20 * a_millisecond)
        bucket = ("rate", f"{4 * link:.0f}bit", "burst", str(lump), "limit", str(queue))
        self._tc("qdisc", "replace", "parent", parent, "handle", handle, "tbf", *bucket)

    def mtu(self) -> int:
        with socket.socket() as any_socket:
            answer = fcntl.ioctl(any_socket, _SIOCGIFMTU, struct.pack("40s", self._interface.encode()))
        return int(struct.unpack_from("i", answer, 16)[0])

    def _qdiscs(self) -> list[Object]:
        return list(json.loads(self._tc("qdisc", "show", options=("-json",))))

    def _filters(self) -> set[int]:
        return set(map(int, re.findall(r" pref (\d+) ", self._tc("filter", "show", "parent", _HANDLE))))

    def _remove_filters(self, minor: int) -> None:
        for preference in self._filters() & {minor, minor | 0x8000}:
            self._tc("filter", "del", "parent", _HANDLE, "pref", str(preference))

    def _root(self) -> tuple[str, str]:
        return next(((it["handle"], it["kind"]) for it in self._qdiscs() if it.get("root")), ("0:", ""))

    def _is_ours(self) -> bool:
        """False if the interface has only the kernel's default, whose handle is 0."""
        handle, kind = self._root()
        if handle != "0:" and (handle, kind) != (_HANDLE, "htb"):
            raise DriverError(f"the interface has a qdisc that Sova did not create ({kind} {handle}); remove it first")
        return handle != "0:"

    def _tc(self, what: str, verb: str, *arguments: str, options: tuple[str, ...] = ()) -> str:
        if not (program := shutil.which("tc", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")):
            raise DriverError("`tc` is not installed; it comes with the package iproute2, on Linux")
        command = [program, *options, what, verb, "dev", self._interface, *arguments]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env={"LC_ALL": "C"})
        except (OSError, subprocess.TimeoutExpired):
            raise DriverError("`tc` cannot be run, or does not finish") from None
        if done.returncode:
            raise DriverError(f"`tc {what} {verb}` failed: {' '.join(done.stderr.split())[:200]}")
        return done.stdout
