"""Calls that still work but meant something else in an old torch. The shim leaves them alone.

Each finding carries the release that changed it, and is shown only if the repository is older.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from datetime import date

from packaging.version import Version

from .. import checkout, releases, requirements
from ..requirements import Need
from .findings import Finding
from .guards import dotted

_RELEASED = {
    "0.4": date(2018, 4, 24),
    "1.3": date(2019, 10, 10),
    "1.6": date(2020, 7, 28),
    "1.7": date(2020, 10, 27),
    "2.0": date(2023, 3, 15),
    "2.2": date(2024, 1, 30),
}
_GIVE_INDICES = ("argmax", "argmin", "argsort", "nonzero", "long", "multinomial", "LongTensor")
_GIVE_VALUES_AND_INDICES = ("topk", "sort", "max", "min", "kthvalue")
_KEEP_THE_TYPE = re.compile(r"view|reshape|(un)?squeeze|cpu|cuda|detach|clone|contiguous|t|data")


def _changed(release: str, what: str, advice: str) -> Finding:
    what = f"{what} since torch {release}, and this repository is older"
    return Finding("difference", what, advice, 0, changed_in=release)


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", "") or getattr(call.func, "id", "")


def in_call(name: str, call: ast.Call) -> Finding | None:
    """`name` is the function's, with its import resolved."""
    last, keywords = _called(call), {each.arg: each.value for each in call.keywords}
    if None in keywords:  # **options
        return None
    if last == "zero_grad" and not call.args and not keywords:
        advice = "Pass set_to_none=False if a parameter with no gradient must still be stepped."
        return _changed("2.0", "zero_grad() sets gradients to None, and not to zero,", advice)
    if not name.startswith("torch."):
        return None
    corners = "Pass align_corners=True for the old results, which old weights expect."
    if last in ("grid_sample", "affine_grid") and "align_corners" not in keywords:
        if len(call.args) < (5 if last == "grid_sample" else 3):
            return _changed("1.3", f"{last} has align_corners=False by default", corners)
    if last in ("upsample", "Upsample", "interpolate") and "align_corners" not in keywords:
        if str(getattr(keywords.get("mode"), "value", "")).endswith("linear"):
            return _changed("0.4", f"{last} has align_corners=False by default", corners)
    if name == "torch.full" and "dtype" not in keywords and len(call.args) == 2:
        if type(getattr(call.args[1], "value", None)) is int or "label" in ast.unparse(
            call.args[1]
        ):
            advice = "Pass dtype=torch.float if the value is an integer."
            return _changed("1.7", "torch.full of an integer gives integers, not floats,", advice)
    if last == "ReduceLROnPlateau" and len(call.args) == 5:
        if type(getattr(call.args[4], "value", None)) is bool:
            what = "ReduceLROnPlateau's fifth argument is threshold, and not verbose,"
            return _changed("2.2", what, "Write verbose= before it.")
    return None


def _without_reshaping(node: ast.expr) -> ast.expr:
    while True:
        inner = node.func if isinstance(node, ast.Call) else node
        if isinstance(inner, ast.Attribute) and _KEEP_THE_TYPE.fullmatch(inner.attr):
            node = inner.value
        elif isinstance(node, ast.Subscript):
            node = node.value
        else:
            return node


def index_names(assignment: ast.Assign) -> list[str]:
    """The variables to which an assignment gives a tensor of indices."""
    target, value = assignment.targets[0], _without_reshaping(assignment.value)
    if not (isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute)):
        return []
    if dotted(value.func)[:1] in (["np"], ["numpy"]):
        return []
    if isinstance(target, ast.Tuple) and value.func.attr in _GIVE_VALUES_AND_INDICES:
        return dotted(target.elts[-1])[:1]
    return [target.id] if isinstance(target, ast.Name) and value.func.attr in _GIVE_INDICES else []


def in_division(division: ast.BinOp | ast.AugAssign, indices: set[str]) -> Finding | None:
    if isinstance(division, ast.BinOp):
        left, right = division.left, division.right
    else:
        left, right = division.target, division.value
    if getattr(_without_reshaping(left), "id", "") not in indices:
        return None
    if isinstance(getattr(right, "value", None), float):
        return None
    return _changed("1.6", "`/` of integer tensors no longer rounds down", "Write // if it should.")


class Age:
    """Which torch a repository was written for: by its pin of torch, or else by its last commit."""

    def __init__(self, root: str, needs: Iterable[Need]) -> None:
        self._root = root
        pins = (requirements.without_build_tags(n.specifier) for n in needs if n.name == "torch")
        self._pin = next((pin for pin in pins if re.search(r"==|<|~=", pin)), None)
        self._answers: dict[str, bool] = {}

    def _is_before(self, release: str) -> bool:
        if self._pin is None:
            day = checkout.day_of(self._root)
            return day is not None and day < _RELEASED[release]
        named = map(releases.parse_version, re.findall(r"\d+(?:\.\d+)*", self._pin))
        highest = max(filter(None, named), default=None)
        allowed = releases.allows(requirements.specifier_set(self._pin), Version(release))
        return highest is not None and highest <= Version(release) and not allowed

    def concerns(self, finding: Finding) -> bool:
        release = finding.changed_in
        if release and release not in self._answers:
            self._answers[release] = self._is_before(release)
        return not release or self._answers[release]
