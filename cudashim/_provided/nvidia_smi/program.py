"""nvidia-smi's command line, with its exit statuses."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from .. import _readings
from . import fields, layouts
from .fields import Device, Field

_INVALID, _UNAVAILABLE, _NOT_FOUND, _NO_DRIVER = 2, 3, 6, 9


def _fail(status: int, message: str) -> NoReturn:
    sys.stderr.write(f"nvidia-smi (cudashim): {message}\n")
    raise SystemExit(status)


def _give_way_to_a_real_one(arguments: list[str]) -> None:
    ours = os.path.join("_provided", "nvidia_smi", "bin")  # of this copy of cudashim, or another
    others = [folder for folder in os.get_exec_path() if not folder.endswith(ours)]
    real = shutil.which("nvidia-smi", path=os.pathsep.join(others))
    if real and subprocess.run([real, "-L"], capture_output=True).returncode == 0:
        os.execv(real, [real, *arguments])


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "nvidia-smi",
        description="cudashim's stand-in, which shows the backend's own figures.",
        allow_abbrev=False,
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-L", "--list-gpus", action="store_true")
    mode.add_argument("-q", "--query", action="store_true")
    mode.add_argument("--query-gpu", metavar="FIELD,...")
    mode.add_argument("--query-compute-apps", help=argparse.SUPPRESS)
    parser.add_argument("--format", default="csv", metavar="csv[,noheader][,nounits]")
    parser.add_argument("-i", "--id", metavar="INDEX_OR_UUID,...")
    parser.add_argument("-d", "--display", default="", metavar=",".join(layouts.SECTIONS))
    parser.add_argument("-l", "--loop", nargs="?", type=int, const=5, metavar="SECONDS")
    parser.add_argument("-lms", "--loop-ms", type=int, metavar="MILLISECONDS")
    options = parser.parse_args(arguments)
    if options.query_compute_apps is not None:
        # An empty list would say that the devices are idle.
        _fail(_UNAVAILABLE, "the backend does not tell which processes use a device.")
    options.format = _items(options.format)
    if "csv" not in options.format or set(options.format) - {"csv", "noheader", "nounits"}:
        parser.error("--format takes csv, and with it noheader or nounits")
    options.display = _items(options.display.upper())
    if options.display and (not options.query or set(options.display) - set(layouts.SECTIONS)):
        parser.error(f"-d goes with -q, and takes {', '.join(layouts.SECTIONS)}")
    if options.query_gpu is not None:
        options.query_gpu = [_field(name) for name in _items(options.query_gpu) or [""]]
    if min(options.loop or 0, options.loop_ms or 0) < 0:
        parser.error("the time between readings cannot be negative")
    return options


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _field(name: str) -> Field:
    field = fields.named(name)
    if field is None:
        _fail(_INVALID, f"Field {name!r} is not a valid field to query.")
    return field


def _devices(ids: str | None) -> list[Device]:
    try:
        readings = _readings.read_as_program()
    except RuntimeError as error:
        _fail(_NO_DRIVER, str(error))
    devices = [Device(number, len(readings), reading) for number, reading in enumerate(readings)]
    by_id = {key: item for item in devices for key in (str(item.number), item.reading.uuid)}
    wanted = [str(item.number) for item in devices] if ids is None else _items(ids)
    if not wanted or set(wanted) - by_id.keys():
        _fail(_NOT_FOUND, "No devices were found")
    return [by_id[key] for key in wanted]


def _lines(options: argparse.Namespace, is_first: bool) -> Iterator[str]:
    devices = _devices(options.id)
    if options.list_gpus:
        return layouts.listing(devices)
    if options.query:
        return layouts.details(devices, options.display)
    if options.query_gpu:
        header = is_first and "noheader" not in options.format
        return layouts.csv(devices, options.query_gpu, header, "nounits" not in options.format)
    return layouts.table(devices)


def main(arguments: list[str]) -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):  # end quietly, as under `| head -1`
        signal.signal(number, signal.SIG_DFL)
    _give_way_to_a_real_one(arguments)
    options = _parse(arguments)
    pause = options.loop or (options.loop_ms or 0) / 1000
    print(*_lines(options, is_first=True), sep="\n", flush=True)
    while pause:
        time.sleep(pause)
        print(*_lines(options, is_first=False), sep="\n", flush=True)
