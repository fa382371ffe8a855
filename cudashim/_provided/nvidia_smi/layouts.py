"""nvidia-smi's outputs. Scripts cut them up with grep and awk, so words keep NVIDIA's places."""

from __future__ import annotations

import time
from collections.abc import Iterator

from .. import _readings
from .fields import Device, Field, shown

# What `-q -d` can select: a heading, and its lines.
SECTIONS = {
    # No line for Reserved, so that the usual `grep -A4 GPU | grep Free` finds its line.
    "MEMORY": (
        "FB Memory Usage",
        {"Total": "memory.total", "Used": "memory.used", "Free": "memory.free"},
    ),
    "UTILIZATION": ("Utilization", {"Gpu": "utilization.gpu", "Memory": "utilization.memory"}),
    "TEMPERATURE": ("Temperature", {"GPU Current Temp": "temperature.gpu"}),
    "POWER": ("GPU Power Readings", {"Power Draw": "power.draw"}),
    "CLOCK": ("Clocks", {"Graphics": "clocks.gr", "SM": "clocks.sm", "Memory": "clocks.mem"}),
}
_COLUMNS = (41, 24, 22)


def listing(devices: list[Device]) -> Iterator[str]:
    for number, _, reading in devices:
        yield f"GPU {number}: {reading.name} (UUID: {reading.uuid})"


def csv(devices: list[Device], fields: list[Field], header: bool, units: bool) -> Iterator[str]:
    if header:
        yield ", ".join(field.name + f" [{field.unit}]" * bool(field.unit) for field in fields)
    for device in devices:
        yield ", ".join(field.text(device, units) for field in fields)


def _entry(depth: int, label: str, value: object) -> str:
    return f"{'    ' * depth + label:<42}: {value}"


def details(devices: list[Device], sections: list[str]) -> Iterator[str]:
    yield from ("", "==============NVSMI LOG==============", "")
    yield _entry(0, "Timestamp", time.asctime())
    yield _entry(0, "Driver Version", "N/A")
    yield _entry(0, "CUDA Version", _readings.cuda_version())
    yield ""
    yield _entry(0, "Attached GPUs", devices[0].of)
    for device in devices:
        yield f"GPU {device.number}"
        if not sections:
            yield _entry(1, "Product Name", device.reading.name)
            yield _entry(1, "GPU UUID", device.reading.uuid)
        for heading, lines in map(SECTIONS.__getitem__, sections or SECTIONS):
            yield f"    {heading}"
            yield from (_entry(2, label, shown(name, device)) for label, name in lines.items())
        yield ""


def _row(*cells: str) -> str:
    return "|" + "|".join(f" {c:<{w - 2}} " for c, w in zip(cells, _COLUMNS, strict=True)) + "|"


def _rule(fill: str = "-", ends: str = "+") -> str:
    return ends + "+".join(fill * width for width in _COLUMNS) + ends


def table(devices: list[Device]) -> Iterator[str]:
    width = sum(_COLUMNS) + 2
    versions = f"{'NVIDIA-SMI N/A':<34}{'Driver Version: N/A':<31}CUDA Version: "
    yield time.asctime()
    yield f"+{'-' * width}+"
    yield f"| {versions + _readings.cuda_version():<{width - 1}}|"
    yield _rule()
    yield _row(
        "GPU  Name                 Persistence-M", f"{'Bus-Id':<16}Disp.A", "Volatile Uncorr. ECC"
    )
    yield _row(
        "Fan  Temp   Perf          Pwr:Usage/Cap", f"{'Memory-Usage':>22}", "GPU-Util  Compute M."
    )
    yield _rule("=", "|")
    for device in devices:
        names = ("memory.used", "memory.total", "utilization.gpu", "temperature.gpu", "power.draw")
        used, total, busy, heat, power = (shown(name, device).replace(" ", "") for name in names)
        heat += "C" * heat.isdigit()
        title = f"{device.number:>3}  {device.reading.name[:30]:<30} N/A"
        yield _row(title, f"{'N/A':<19}N/A", f"{'N/A':>20}")
        yield _row(
            f"N/A  {heat:>4}    N/A {power:>15} /  N/A",
            f"{f'{used} / {total}':>22}",
            f"{busy:>7}{'N/A':>13}",
        )
        yield _rule()
