"""Run a command as if it had replaced this process, which stays only to end the job."""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
from types import FrameType

_FORWARDED = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM"
_PR_SET_PDEATHSIG = 1
_fatal_signal = 0


class _Witness:
    """An idle process in our group, which dies of any signal that was sent to the whole group.

    The command has had such a signal already, and a second Ctrl-C would cut short its clean-up.
    """

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", "ulimit -c 0; while read -r line; do echo; done"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.is_alive()  # waits until it is ready

    def is_alive(self) -> bool:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(b"\n")
        except BrokenPipeError:
            return False
        return bool(self._process.stdout.read(1))

    def dismiss(self) -> None:
        self._process.communicate()


def _start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    prepare = None
    if sys.platform == "linux":
        import ctypes

        prctl = ctypes.CDLL(None).prctl

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # the one signal that cannot be forwarded

    try:
        # Descriptors stay open, for make's job server and the shell's <(...).
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    script = shutil.which(command[0]) or command[0]  # with no #! line, which a shell would run
    return _start(["/bin/sh", script, *command[1:]], environment)


class _Forwarder:
    def __init__(self) -> None:
        self.received: list[int] = []
        self._pending: list[int] = []
        self._child: subprocess.Popen[bytes] | None = None
        self._witness: _Witness | None = None
        self._busy = False

    def begin(self, child: subprocess.Popen[bytes]) -> None:
        self._witness, self._child = _Witness(), child
        self._deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.received.append(number)
        self._pending.append(number)
        self._deliver()

    def _deliver(self) -> None:
        while self._pending and self._child and self._witness and not self._busy:
            self._busy = True  # handlers can interrupt each other
            number = self._pending.pop(0)
            if self._witness.is_alive():
                self._child.send_signal(number)
            else:
                self._witness.dismiss()
                self._witness = _Witness()
            self._busy = False

    def end(self) -> None:
        self._child = None
        if self._witness:
            self._witness.dismiss()


def run(command: list[str], environment: dict[str, str]) -> tuple[int, list[int]]:
    """The command's status, negative for a signal, and the signals that came while it ran."""
    if sys.platform == "win32":  # the console tells each process of Ctrl-C
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=environment), []
    forwarder = _Forwarder()
    numbers = [getattr(signal, name) for name in _FORWARDED.split()]
    # What nohup ignores stays ignored, for the command too.
    heeded = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, forwarder) for number in heeded}
    try:
        child = _start(command, environment)
        forwarder.begin(child)
        return child.wait(), forwarder.received
    finally:
        forwarder.end()
        for number, handler in previous.items():
            signal.signal(number, handler)


def prepare_exit() -> None:
    """Call before the shim is installed, so that its report is out before a signal ends us."""
    atexit.register(_die_of_signal)


def exit_as(status: int) -> SystemExit:
    global _fatal_signal
    if status >= 0:
        return SystemExit(status)
    _fatal_signal = -status
    return SystemExit(128 - status)


def _die_of_signal() -> None:
    if _fatal_signal:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(_fatal_signal, signal.SIG_DFL)
        os.kill(os.getpid(), _fatal_signal)
