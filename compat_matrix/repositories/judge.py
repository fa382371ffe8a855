"""Decide whether a step that exited well did its work, and find the line that stopped one."""

from __future__ import annotations

import math
import re
import statistics
import struct
import wave
from pathlib import Path

from .row import Step

_ERROR = re.compile(
    r"^(?:\[rank\d+\]: )?((?:[\w.]*(?:Error|Exception|Iteration)\b|ERROR:).*)", re.MULTILINE
)
_LAUNCHERS = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException")


class Stopped(Exception):
    """A step does not count, for the reason given."""


def stopping_line(output: str, checkout: Path) -> str:
    """The error, after the last line of the repository's own that led to it."""
    errors = [each for each in _ERROR.finditer(output) if not any(map(each[1].count, _LAUNCHERS))]
    reason = errors[-1][1] if errors else (output.strip().splitlines() or ["no message"])[-1]
    before = output[: errors[-1].start()] if errors else ""
    places = re.findall(rf'File "{re.escape(str(checkout))}/(.+?)", line (\d+)', before)
    reason = re.sub(r"\x1b\[[\d;]*m", "", reason).replace(f"{checkout}/", "")
    reason = re.sub(r"https?://\S+", "URL", reason)
    reason = re.sub(r"(?<![\w.:/])/[\w./+-]+/", ".../", reason)[:200]
    return f"{':'.join(places[-1])}: {reason}" if places else reason


def logged_text(path: Path, start: int) -> str:
    """A log from that byte on. TensorBoard's scalars become lines of a tag and a value."""
    content = path.read_bytes()[start:]
    if "tfevents" not in path.name:
        return content.decode(errors="replace")
    # In the protocol buffer Summary.Value, the tag is field 1, and the float field 2.
    scalars = re.findall(rb"(?=\n([\x01-\x7f])([\w/. -]+)\x15(.{4}))", content, re.DOTALL)
    return "".join(
        f"{tag.decode()} {struct.unpack('<f', value)[0]}\n"
        for length, tag, value in scalars
        if len(tag) == length[0]
    )


def _finite(texts: list[str], what: str) -> list[float]:
    numbers = [float(text) for text in texts]
    if not all(map(math.isfinite, numbers)):
        raise Stopped(f"{what} is not finite")
    return numbers


def _loss(step: Step, output: str, untrained: float | None) -> list[float]:
    """The means of the first and last quarter of the losses."""
    losses = _finite(re.findall(step.loss, output, re.MULTILINE), "a loss")
    if len(losses) < (4 if step.kind == "train" else 1):
        raise Stopped(f"it printed only {len(losses)} losses")
    quarter = max(len(losses) // 4, 1)
    first, last = statistics.fmean(losses[:quarter]), statistics.fmean(losses[-quarter:])
    if step.kind == "train" and last >= first:
        raise Stopped(f"the loss did not fall: {first:.4g}, then {last:.4g}")
    if step.kind == "resume" and untrained is not None and first >= untrained:
        raise Stopped(f"the loss is back at {first:.4g}, and training began at {untrained:.4g}")
    return [float(f"{each:.4g}") for each in (first, last)]


def _check_result(path: Path) -> None:
    """NaN cannot be seen once it is cast to a pixel or a sample, but it leaves them all alike."""
    import numpy

    if path.suffix == ".wav":
        with wave.open(str(path)) as file:
            arrays = [numpy.frombuffer(file.readframes(file.getnframes()), "<i2")]
    elif path.suffix in (".png", ".jpg"):
        from PIL import Image

        arrays = [numpy.asarray(Image.open(path).convert("L"))]
    elif path.suffix == ".npz":
        arrays = list(numpy.load(path).values())
    elif path.suffix == ".npy":
        arrays = [numpy.load(path)]
    else:
        arrays = [numpy.frombuffer(path.read_bytes(), "u1")]
    if not all(numpy.isfinite(each).all() and len(numpy.unique(each)) > 1 for each in arrays):
        raise Stopped(f"{path.name} is empty, constant or not finite")


def check(step: Step, output: str, written: list[Path], untrained: float | None) -> dict:
    """What the step showed, or `Stopped`. `untrained` is the loss at which training began."""
    shown = {"loss": _loss(step, output, untrained)} if step.loss else {}
    if step.expect:
        found = list(re.finditer(step.expect, output, re.MULTILINE))
        if not found:
            raise Stopped(f"it did not print {step.expect}")
        _finite([group for each in found for group in each.groups()], "its result")
    if step.writes and not written:
        raise Stopped(f"it did not write {step.writes}")
    for path in written if step.kind == "infer" else ():
        _check_result(path)
    return shown
