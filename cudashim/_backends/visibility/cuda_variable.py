"""CUDA's rules for CUDA_VISIBLE_DEVICES, and the rules of the helpers that write it."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from typing import Any

NAME = "CUDA_VISIBLE_DEVICES"


def is_uuid(entry: str) -> bool:
    return entry.startswith(("GPU-", "MIG-"))


def parse(value: str) -> list[str]:
    """The entries that CUDA honours: those before the first invalid one, or none if any repeats."""
    entries: list[str] = []
    for text in value.split(","):
        number = re.match(r"\s*\+?([0-9]+)", text)  # as strtoul reads it: "1gpu" is 1
        entry = str(int(number[1])) if number else text.strip()
        if not number and not is_uuid(entry):
            break
        if entry in entries:
            return []
        entries.append(entry)
    return entries


def _position(item: Any, device_types: tuple[str, ...]) -> int:
    if hasattr(item, "__index__") and not isinstance(item, bool):
        item = str(operator.index(item))
    elif type(item).__name__ == "device":
        item = str(item)
    if isinstance(item, str):
        if item.strip() in device_types:
            return 0
        if match := re.fullmatch(rf"\s*(?:(?:{'|'.join(device_types)}):)?([0-9]+)\s*", item):
            return int(match[1])
    raise ValueError(
        f"{item!r} is not a device. Give indices such as 0, '0,2', [0, 2] or 'cuda:1'."
    )


def select(
    devices: Any, current: list[str] | None, device_types: tuple[str, ...] = ("cuda",)
) -> list[str] | None:
    """What `devices` picks: positions in `current`, or ids if that is None. None is no change."""
    if isinstance(devices, str) or type(devices).__name__ == "device":
        text = str(devices).strip()
        if text in ("auto", "cpu"):
            return None
        items = [] if text in ("", "-1") else text.split(",")
    elif isinstance(devices, Iterable) and not isinstance(devices, (bytes, dict)):
        items = list(devices)
    else:
        items = [] if type(devices) is int and devices == -1 else [devices]
    positions = [_position(item, device_types) for item in items]
    if len(set(positions)) != len(positions):
        raise ValueError(
            f"{devices!r} names a device twice, which would hide every device. List each one once."
        )
    if current is None:
        return [str(position) for position in positions]
    if any(position >= len(current) for position in positions):
        valid = f"positions 0 to {len(current) - 1}" if current else "no positions"
        raise ValueError(
            f"{devices!r} is out of range. "
            "Indices are positions in the current list of visible devices, "
            f"{','.join(current)!r}, which has {valid}."
        )
    return [current[position] for position in positions]
