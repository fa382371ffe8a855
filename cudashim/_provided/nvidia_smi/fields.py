"""What `--query-gpu` can be asked for."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._readings import Reading

_MIB = 1 << 20


class Device(NamedTuple):
    number: int
    of: int  # how many the machine has
    reading: Reading


class Field(NamedTuple):
    name: str
    unit: str = ""
    value: Callable[[Device], Any] = lambda device: None

    def text(self, device: Device, unit: bool = True, unknown: str = "[N/A]") -> str:
        value = self.value(device)
        if value is None:
            return unknown
        return f"{value} {self.unit}" if unit and self.unit else str(value)


def _figure(name: str, convert: Callable[[Any], Any] = str) -> Callable[[Device], Any]:
    def value(device: Device) -> Any:
        figure = getattr(device.reading, name)
        return None if figure is None else convert(figure)

    return value


def _now(device: Device) -> str:
    now = time.time()
    return time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(now)) + f".{int(now % 1 * 1000):03}"


_KNOWN = {
    field.name: field
    for field in (
        Field("timestamp", value=_now),
        Field("index", value=lambda device: device.number),
        Field("count", value=lambda device: device.of),
        Field("name", value=_figure("name")),
        Field("uuid", value=_figure("uuid")),
        Field("compute_cap", value=_figure("capability", lambda pair: "{}.{}".format(*pair))),
        *(
            Field(f"memory.{name}", "MiB", _figure(name, lambda size: size // _MIB))
            for name in ("total", "used", "free")
        ),
        Field("utilization.gpu", "%", _figure("utilization")),
        Field("temperature.gpu", value=_figure("temperature")),
        Field("power.draw", "W", _figure("power_draw", lambda power: f"{power / 1000:.2f}")),
        Field("clocks.current.sm", "MHz", _figure("clock_rate")),
    )
}
_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "clocks.sm": "clocks.current.sm",
    "clocks.gr": "clocks.current.graphics",
    "clocks.mem": "clocks.current.memory",
}
# NVIDIA's other fields, of which no backend tells: patterns, by their unit.
_UNKNOWN = {
    "MiB": r"memory\.reserved",
    "%": r"fan\.speed|utilization\.(memory|encoder|decoder|jpeg|ofa)",
    "W": r"(enforced\.)?power\.(limit|(default|min|max)_limit|draw\.(average|instant))",
    "MHz": r"clocks\.(current|max|applications|default_applications)\.\w+",
    "": r"""driver_version|vbios_version|serial|pstate|compute_mode|persistence_mode
        |display_(mode|active)|temperature\.(memory|gpu\.tlimit)|power\.management
        |(pcie?|ecc|mig|inforom|accounting|encoder|retired_pages|driver_model|gom
            |clocks_(throttle|event)_reasons)\.[\w.]+""",
}


def named(name: str) -> Field | None:
    name = _ALIASES.get(name, name)
    for unit, pattern in _UNKNOWN.items():
        if re.fullmatch(pattern, name, re.VERBOSE):
            return Field(name, unit)
    return _KNOWN.get(name)


def shown(name: str, device: Device) -> str:
    """A field as the table and `-q` show it."""
    field = named(name)
    assert field is not None
    return field.text(device, unknown="N/A")
