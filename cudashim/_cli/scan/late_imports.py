"""Follow `import_module(name)`, by the strings in the program that could be that name."""

from __future__ import annotations

import ast
import os
import re
from typing import TYPE_CHECKING

from .guards import Context, Risk
from .outline import Import

if TYPE_CHECKING:
    from .program import Program

MODULE_NAME = re.compile(r"[A-Za-z_]\w{0,60}(\.[A-Za-z_]\w{0,60}){0,8}")
_ANY = "*"


def pattern_of(name: ast.expr, assigned: dict[str, ast.expr], depth: int = 0) -> str:
    """The text that an expression gives, with `*` for each part that only a run would tell."""

    def inner(part: ast.expr) -> str:
        return pattern_of(part, assigned, depth + 1) if depth < 8 else _ANY

    match name:
        case ast.Constant(str(text)):
            return text
        case ast.Name(variable) if variable in assigned:
            return inner(assigned[variable])
        case ast.BinOp(left, ast.Add(), right):
            return inner(left) + inner(right)
        case ast.JoinedStr(parts):
            return "".join(map(inner, parts))
        case ast.FormattedValue(value):
            return inner(value)
        case ast.BinOp(text, ast.Mod()) | ast.Call(ast.Attribute(text, "format")):
            return re.sub(r"%s|\{\w*\}", _ANY, inner(text))
    return _ANY


def _matching(program: Program, path: str, pattern: str) -> list[str]:
    """The repository's modules and extensions that a pattern such as `models.*_net` can name."""
    wanted = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern)[:4])))
    package = pattern.partition(_ANY)[0].rpartition(".")[0]
    names = list(program.extensions) if pattern.strip("*.") else []
    found = program.locate(package, path) if package else None
    if found and found.is_package and not found.rest:
        listing = program.finder.names_in(os.path.join(found.root, *package.split(".")))
        stems = (name.removesuffix(".py") for name in sorted(listing))
        names += [f"{package}.{stem}" for stem in stems if stem.isidentifier() and stem[:2] != "__"]
    return [name for name in names if wanted.fullmatch(name)]


def _module_named(program: Program, path: str, text: str) -> str | None:
    """The module in a string such as `training.networks.Generator`, if it is the repository's."""
    for built in program.extensions:
        if text in (built, built.rpartition(".")[2]):
            return built
    found = program.locate(text, path) if "." in text else None
    if (
        found is None
        or not found.module
        or len(found.rest) > 1
        or (found.rest and found.is_package)
    ):
        return None
    return text


def link(program: Program) -> None:
    """Add what the program may import by name, as imports behind a branch."""
    done: set[str] = set()
    while any(program.outlines[path].late_imports for path in program.files):
        paths = [path for path in program.files if path not in done]
        if not paths:
            return
        done.update(paths)
        for path in paths:
            outline = program.outlines[path]
            named = [(_module_named(program, path, use.name), use) for use in outline.module_texts]
            named += [
                (name, use)
                for use in outline.late_imports
                for name in _matching(program, path, use.name)
            ]
            for name, use in named:
                if name:
                    context: Context = use.context.at_most(Risk.POSSIBLE)
                    program.add_import(path, Import(name, "", context, use.line, use.cell))
