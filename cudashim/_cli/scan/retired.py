"""What scan says of a retired interface: that the shim serves it, or what to do if it does not."""

from __future__ import annotations

import functools
import platform
from importlib import metadata

from packaging.version import Version

from ..._lifecycle.options import resolve
from ..._patches import retired
from ..._patches.retired.records import Call, Change, Gone, Module, Name, Retired, dotted
from .. import releases
from .findings import Finding

PACKAGES = ("numpy", "torchvision", "collections", "inspect", "fractions", "time", "base64", "imp")
_BACK_IN_NUMPY_2 = ("numpy.bool", "numpy.long")


@functools.cache
def _records() -> dict[str, Retired]:
    """Those for which the name alone tells. The rest depend on a call's arguments."""
    return {
        dotted(record): record
        for record in retired.all_records()
        if not isinstance(record, Change) and not (isinstance(record, Call) and record.spelling)
        if _has_happened(record.removed)
    }


@functools.cache
def _has_happened(release: str) -> bool:
    """Whether this is that release or a later one. A package that is not here yet will be later."""
    package, version = release.split()
    try:
        here = platform.python_version() if package == "Python" else metadata.version(package)
    except metadata.PackageNotFoundError:
        return True
    return (releases.parse_version(here) or Version(version)).release >= Version(version).release


def is_on() -> bool:
    return resolve().retired


def _record_for(name: str) -> Retired | None:
    records = _records()
    while name and name not in records:
        name = name.rpartition(".")[0]
    return records.get(name)


def is_served(name: str) -> bool:
    record = _record_for(name)
    if record is None or isinstance(record, Gone) or not is_on():
        return False
    if isinstance(record, Module) and record.target == "torch._six" and name != record.target:
        return name.split(".")[2] in record.contents()
    return True


def served(what: str, removed: str, line: int = 0) -> Finding:
    return Finding("note", f"{what} was retired in {removed}, and cudashim serves it", "", line)


def about(name: str) -> Finding | None:
    """The finding for a use of a dotted name, at line 0."""
    record = _record_for(name)
    if record is None or dotted(record) in _BACK_IN_NUMPY_2:
        return None
    if dotted(record) == "torch.tensor" and name != "torch.tensor.Tensor":
        return None  # the function
    if is_served(name):
        return served(dotted(record), record.removed)
    what = f"{dotted(record)} does not exist since {record.removed}"
    if isinstance(record, Gone):
        what, advice = f"{what}, and cudashim does not serve it", record.advice
    elif is_on():
        return None
    else:
        advice = "Unset CUDASHIM_RETIRED, and cudashim serves it."
    is_stub = not isinstance(record, (Name, Module, Gone))
    return Finding(
        "blocker", what, advice, 0, errors=(RuntimeError if is_stub else AttributeError,)
    )
