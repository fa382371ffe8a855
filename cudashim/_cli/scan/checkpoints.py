"""Checkpoints that the program writes and that `torch.load`, under `weights_only`, will refuse."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..._patches.retired.refused_checkpoints import ADVICE
from .findings import Finding
from .guards import Context, Risk, dotted

if TYPE_CHECKING:
    from .program import Program

# By their usual names: parsed arguments, and whole objects where a state_dict() was meant.
_OBJECT = re.compile(
    r"(?i)(model_)?args|opts?|hp(aram)?s|flags|cfg|config|vocab|corpus"
    r"|(\w+_)?(model|net|optimizer|scheduler)"
)
_SAVES = re.compile(r"torch\.save|.*save_(checkpoint|on_master|model|state)")
_TRUSTING = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def is_guarded_load(name: str, call: ast.Call) -> bool:
    if name != "torch.load":
        return False
    return not any(each.arg in ("weights_only", "pickle_module", None) for each in call.keywords)


def _is_plain(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call):
        return "".join(dotted(value.func)[-1:]) in ("dict", "vars", "state_dict")
    return isinstance(value, (ast.Dict, ast.DictComp, ast.List, ast.Constant))


def object_saved(name: str, call: ast.Call, assigned: dict[str, ast.expr]) -> str:
    """What a call saves that is neither a tensor nor plain data. `assigned` has the variables."""
    if not call.args or not _SAVES.fullmatch(name):
        return ""
    saved = call.args[0]
    if isinstance(saved, ast.Name) and isinstance(assigned.get(saved.id), ast.Dict):
        saved = assigned[saved.id]
    if isinstance(saved, ast.Dict):
        values = saved.values
    else:
        values = getattr(saved, "elts", [saved]) if name == "torch.save" else []
    for value in values:
        parts = dotted(value)
        origin = assigned.get(parts[0]) if len(parts) == 1 else value
        if isinstance(origin, ast.Call) and dotted(origin.func)[:1] in (["np"], ["numpy"]):
            return "a NumPy value"
        if parts and _OBJECT.fullmatch(parts[-1]) and not _is_plain(origin):
            return f"`{'.'.join(parts)}`"
    return ""


def refused_loads(program: Program, folder: str) -> Iterator[tuple[Finding, Context]]:
    """The loads on the program's path, if anything in the repository saves such an object."""
    if os.environ.get(_TRUSTING, "").lower() in ("1", "y", "yes", "true"):
        return
    nearest_first = dict.fromkeys([*program.files, *program.outlines])
    saves = ((path, use) for path in nearest_first for use in program.outlines[path].objects_saved)
    saver, save = next(saves, ("", None))
    if save is None:
        return
    place = f"{os.path.relpath(saver, folder)}:{save.line}"
    what = f"torch.load will refuse a checkpoint that holds {save.name}, as {place} writes"
    for path in program.files:
        for load in program.outlines[path].loads:
            finding = Finding(
                "blocker", what, ADVICE, load.line, load.cell, path, errors=(Exception,)
            )
            yield finding, load.context.at_most(Risk.POSSIBLE)
