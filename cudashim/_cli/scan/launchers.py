"""Whether a script must be started by a launcher, and by which."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .findings import Finding
from .guards import Risk, dotted

if TYPE_CHECKING:
    from .program import Program

TORCHRUN, OLD_LAUNCHER = "torchrun", "torch.distributed.launch"
_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# The signs that an outline keeps. A variable's is followed by its name.
_JOINS, _SPAWNS, _TAKES_RANK, _NEEDS_RANK = "joins", "spawns", "takes rank", "needs rank"
_READS, _SETS, _ASKS = "reads ", "sets ", "asks for "


def _constant(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def sign_in_item(item: ast.Subscript) -> str:
    """For `os.environ["RANK"]`."""
    name = _constant(item.slice)
    if name not in _VARIABLES or dotted(item.value)[-1:] != ["environ"]:
        return ""
    return f"{_SETS if isinstance(item.ctx, ast.Store) else _READS}{name}"


def sign_in_call(call: ast.Call) -> str:
    last = "".join(dotted(call.func)[-1:])
    if last not in ("init_process_group", "add_argument", "spawn", "setdefault", "get", "getenv"):
        return ""
    given = [_constant(each) for each in call.args]
    keywords = {each.arg: each.value for each in call.keywords}
    if last == "init_process_group":
        method = keywords.get("init_method") or next(iter(call.args[1:]), None)
        is_from_variables = method is None or _constant(method) == "env://"
        return _JOINS if is_from_variables and keywords.keys().isdisjoint(("store", None)) else ""
    if last == "add_argument" and not {"--local_rank", "--local-rank"}.isdisjoint(given):
        return _NEEDS_RANK if _constant(keywords.get("required")) else _TAKES_RANK
    if given[:1] and given[0] in _VARIABLES:
        return f"{_SETS if last == 'setdefault' else _ASKS}{given[0]}"
    return _SPAWNS if last == "spawn" else ""


def needs(program: Program) -> Iterator[tuple[Finding, Risk]]:
    """The line that fails without a launcher, with that launcher as its remedy."""
    signs = [
        (use, path, risk)
        for path in program.files
        for use in program.outlines[path].launcher_signs
        if (risk := program.graph.risk(path, use.context, (Exception,)))
    ]
    seen = {use.name for use, _, _ in signs}
    knows_variable = not seen.isdisjoint((f"{_READS}LOCAL_RANK", f"{_ASKS}LOCAL_RANK"))
    launcher = (
        TORCHRUN if knows_variable or seen.isdisjoint((_TAKES_RANK, _NEEDS_RANK)) else OLD_LAUNCHER
    )
    for use, path, risk in signs:
        variable = use.name.removeprefix(_READS)
        if use.name == _NEEDS_RANK:
            what = "requires --local_rank"
        elif use.name == _JOINS and seen.isdisjoint((_SPAWNS, f"{_SETS}MASTER_ADDR")):
            what = "joins a process group"
        elif variable != use.name and f"{_SETS}{variable}" not in seen:
            what = f"reads ${variable}"
        else:
            continue
        if risk == Risk.CERTAIN:
            what = f"{what}, so it must be started by {launcher}"
            advice = "The command starts one process. Raise --nproc_per_node for more devices."
            yield Finding("blocker", what, advice, use.line, use.cell, path, launcher), risk
        elif use.name == _JOINS and risk > Risk.HANDLED:
            what = "joins a process group, if it takes this branch"
            advice = f"For that, start it with {launcher}, under `cudashim exec`."
            yield Finding("difference", what, advice, use.line, use.cell, path), risk
