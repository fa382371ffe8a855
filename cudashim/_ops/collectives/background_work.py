"""A send or a receive over gloo that goes on by itself, as NCCL's do.

gloo's own are cancelled when their handle is dropped, and say that they have completed only once
somebody has waited for them.
"""

from __future__ import annotations

import atexit
import collections
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

_LAST_SENDS_GET = 10.0  # seconds, at exit
# C++ does not keep the Python half of a handle alive, and may be its only holder for a while.
_latest: collections.deque[BackgroundWork] = collections.deque(maxlen=1024)
_sending: set[threading.Thread] = set()


class BackgroundWork(dist.Work):
    """Runs `finish`, which blocks until the transfer is over, in a thread of its own."""

    def __init__(self, finish: Callable[[], Any], is_send: bool) -> None:
        super().__init__()
        self._error: Exception | None = None
        self._future: torch.futures.Future[Any] = torch.futures.Future()
        self._thread = threading.Thread(target=self._run, args=(finish,), daemon=True)
        _latest.append(self)
        if is_send:
            _sending.add(self._thread)
        self._thread.start()

    def _run(self, finish: Callable[[], Any]) -> None:
        try:
            finish()
        except Exception as error:
            self._error = error
            self._future.set_exception(error)
        else:
            self._future.set_result([])
        _sending.discard(self._thread)

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        self._thread.join(timeout.total_seconds() or None)
        if self._thread.is_alive():
            raise dist.DistBackendError(f"Timed out after {timeout} waiting for a send or a recv")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return not self._thread.is_alive()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def get_future(self) -> torch.futures.Future[Any]:
        return self._future


@atexit.register
def _finish_sending() -> None:
    """A rank's last act may be an isend. The wait is bounded, since its peer may never receive."""
    deadline = time.monotonic() + _LAST_SENDS_GET
    for thread in list(_sending):
        thread.join(max(0.0, deadline - time.monotonic()))
