"""Runs one command for Sova, as a script of its own that imports only the standard library.

Sova never signals a process id, which may have been reused. It talks to the warden over a socket, and a later Sova can
do so too. The warden signals only the group of its own child, whose id is safe until the warden itself reaps it.

It stops the command when it is sent a byte or a signal, or has had no Sova for a while. It writes one line, which says
how the command ended, and closes the socket once the whole group is gone.
"""

import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress

MAX_LOG_BYTES = 8 * 1024 * 1024
"""Then the file takes the place of the one before it."""


def is_own(connection: socket.socket) -> bool:
    """Whether this user is at its other end. An abstract socket has no permissions."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def append(path: str, output: bytes) -> None:
    """The file is opened each time, because an agent's replicas share it, and any of them may turn it over."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
        file.write(output)
        if file.tell() > MAX_LOG_BYTES:
            os.replace(path, f"{path}.1")  # noqa: PTH105 - pathlib would add to each replica's memory.


class Warden:
    def __init__(self, listener: socket.socket, log: str, grace: float, orphan: float) -> None:
        self._listener, self._log, self._grace, self._orphan = listener, log, grace, orphan
        self._sova: socket.socket | None = listener.accept()[0]
        self._left_at = 0.0
        self._told_to_stop = False
        self._output: list[int] = []
        self._signals, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self._told_to_stop = True

    def run(self, command: list[str]) -> None:
        (output, into), lifeline = os.pipe(), os.pipe()
        try:
            child = subprocess.Popen(
                command, stdout=into, stderr=into, process_group=0, preexec_fn=lambda: _tie_group_to(lifeline)
            )
        except OSError as error:
            self._report(f"its command cannot be run: {error.strerror}")
            return
        os.close(into)
        self._output = [output]
        while not (ending := _ending(child.pid)) and not self._told_to_stop:
            patience = None if self._sova else self._left_at + self._orphan - time.monotonic()
            if patience is not None and patience <= 0:
                break
            self._attend(patience)
        self._report(ending or "it was stopped")
        self._listener.close()  # It is too late to take it over.
        _signal_group(child.pid, signal.SIGTERM)
        give_up_at = time.monotonic() + self._grace
        # The output stays open for as long as any process of the group holds it.
        while (self._output or not _ending(child.pid)) and (patience := give_up_at - time.monotonic()) > 0:
            self._attend(patience)
        _signal_group(child.pid, signal.SIGKILL)
        child.kill()  # It may have left its group.
        child.wait()

    def _attend(self, patience: float | None) -> None:
        sockets = [it.fileno() for it in (self._listener, self._sova) if it and it.fileno() >= 0]
        poll = select.poll()  # The listener's number may be too high for `select`.
        for it in (self._signals, *self._output, *sockets):
            poll.register(it, select.POLLIN)
        ready = dict(poll.poll(None if patience is None else min(patience, 3600) * 1000))
        if self._signals in ready:
            os.read(self._signals, 256)
        if self._output and self._output[0] in ready:
            if output := os.read(self._output[0], 65536):
                append(self._log, output)
            else:
                os.close(self._output.pop())
        if self._sova and self._sova.fileno() in ready:
            self._listen_to(self._sova)
        if self._listener.fileno() in ready and is_own(caller := self._listener.accept()[0]):
            self._sova = caller

    def _listen_to(self, sova: socket.socket) -> None:
        with suppress(OSError):
            if sova.recv(256):
                self._told_to_stop = True
                return
        self._sova, self._left_at = None, time.monotonic()

    def _report(self, ending: str) -> None:
        append(self._log, f"[sova] {ending}\n".encode())
        if self._sova:
            with suppress(OSError):
                self._sova.sendall(f"{ending}\n".encode())


def _tie_group_to(lifeline: tuple[int, int]) -> None:
    """Has the kernel kill this process's group when the warden dies, however that happens.

    Only the warden keeps the pipe open. Whichever end closes first, the other raises its signal for I/O.
    """
    for end in lifeline:
        fcntl.fcntl(end, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, number)


def _ending(pid: int) -> str:
    """Leaves the process unreaped, so that its id stays taken."""
    if (result := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is None:
        return ""
    how = "exited with status" if result.si_code == os.CLD_EXITED else "was killed by signal"
    return f"its command {how} {result.si_status}"


if __name__ == "__main__":
    _, descriptor, log, grace, orphan, *command = sys.argv
    Warden(socket.socket(fileno=int(descriptor)), log, float(grace), float(orphan)).run(command)
