"""Which card a UUID names. Programs copy them from `nvidia-smi -L` into CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import functools
import os
import sys

from . import cuda_variable

_MOST_CARDS = 128
_LISTER = """\
import sys
sys.path[:] = filter(None, sys.path)
import cudashim
cudashim.install()
import torch
print("\\n", *(torch.cuda.get_device_properties(n).uuid for n in range(torch.cuda.device_count())))
"""


def made_up(backend: str, card: str) -> str:
    """The UUID of a card whose vendor gives it none. It is the same in every process."""
    import platform
    import uuid

    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{platform.node()} {backend} {card}"))


@functools.cache
def _reported(backend: str, allocation: tuple[str, ...] | None) -> list[str]:
    """The UUIDs of the job's cards. Another process asks, since asking fixes the choice."""
    import subprocess

    left_out = (cuda_variable.NAME, "CUDASHIM_REPORT", "CUDASHIM_REPORT_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in left_out}
    variables.update(CUDASHIM_BACKEND=backend, CUDASHIM_QUIET="1")
    done = subprocess.run([sys.executable, "-c", _LISTER], env=variables, capture_output=True)
    lines = done.stdout.decode(errors="replace").splitlines()
    listings = [line.split() for line in lines if line.startswith(" ") and "-" in line]
    return listings[-1] if listings and done.returncode == 0 else []


def position_of(entry: str, backend: str, allocation: list[str] | None) -> int | None:
    """Where the card is among the job's. As on CUDA, a unique start of a UUID will do."""
    start = entry.removeprefix("GPU-").lower()
    cards = allocation or map(str, range(_MOST_CARDS))
    found = [n for n, card in enumerate(cards) if made_up(backend, card).startswith(start)]
    if len(found) != 1 or len(start) < 8:  # a short one may match a card that is not there
        reported = _reported(backend, None if allocation is None else tuple(allocation))
        found = [n for n, uuid in enumerate(reported) if uuid.startswith(start)]
    return found[0] if start and len(found) == 1 else None
