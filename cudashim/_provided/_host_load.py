"""How busy the host's processors are, which is the utilization of the host device."""

from __future__ import annotations

import os
import time

_PERIOD = 1 / 6  # seconds: the shortest over which NVML samples
_last: tuple[float, int, int, int] | None = None  # when, busy and all ticks, and per cent


def _ticks() -> tuple[int, int]:
    """Busy and all, since the machine started."""
    with open("/proc/stat", encoding="ascii") as file:
        counts = [int(count) for count in file.readline().split()[1:9]]
    return sum(counts) - counts[3] - counts[4], sum(counts)  # less idle, and waiting for disks


def utilization() -> int | None:
    """Per cent, since the last call. The first call waits for one period."""
    global _last
    try:
        if _last is None:
            _last = (time.monotonic() - _PERIOD, *_ticks(), 0)
            time.sleep(_PERIOD)
        if time.monotonic() - _last[0] >= _PERIOD:
            busy, total = _ticks()
            share = round(100 * (busy - _last[1]) / max(1, total - _last[2]))
            _last = time.monotonic(), busy, total, min(100, max(0, share))
        return _last[3]
    except OSError:  # not Linux
        if not hasattr(os, "getloadavg"):
            return None
        return min(100, round(100 * os.getloadavg()[0] / (os.cpu_count() or 1)))
