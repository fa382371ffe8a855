"""What a repository says that it needs, in requirements, pyproject, setup and conda files."""

from __future__ import annotations

import ast
import os
import re
import sys
from typing import Any, NamedTuple

from ..._backends.base import Backend
from .. import conda, requirements
from ..requirements import Line
from . import files, installs, knowledge, large
from .files import Refused
from .findings import Finding
from .idioms import texts_in

_LONGEST_SETUP = 200_000  # characters, since its whole tree is kept


class Declared(NamedTuple):
    lines: list[Line]  # for pip
    conda: tuple[str, ...] = ()  # what it names that is not for pip
    installable: bool = False  # `pip install -e` works on its folder
    scripts: tuple[tuple[str, str], ...] = ()  # console scripts, each with its "module:function"


def read(path: str) -> Declared:
    text, name = files.read(path, "declared"), os.path.basename(path).lower()
    if name == "pyproject.toml":
        return _pyproject(text)
    if name == "setup.py":
        return _setup_script(text)
    if name.endswith((".yml", ".yaml")):
        return _conda_environment(path, text)
    if "conda create --name <env> --file" in text:
        return _conda_environment(path, text)
    return Declared(list(requirements.lines_of(text)))


def _located(wanted: list[Any], text: str) -> list[Line]:
    """Neither TOML's parser nor a list of strings keeps lines, so each is looked up."""
    first_lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for _, quoted in re.findall(r"""(["'])(.*?)\1""", line):
            first_lines.setdefault(quoted, number)
    texts = map(str, wanted)
    return [Line(first_lines.get(each, 1), each, requirements.parse(each)) for each in texts]


def _pyproject(text: str) -> Declared:
    if sys.version_info < (3, 11):
        raise Refused("reading TOML needs Python 3.11 or later")
    import tomllib

    try:
        table = tomllib.loads(text)
        project = table.get("project", {})
        poetry = table.get("tool", {}).get("poetry", {})
        wanted = [*project.get("dependencies", ()), *poetry.get("dependencies", ())]
        wanted = [each for each in wanted if each != "python"]
        scripts = {**poetry.get("scripts", {}), **project.get("scripts", {})}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Refused(f"not a valid pyproject.toml ({error})") from None
    named = tuple((name, str(target)) for name, target in scripts.items())
    return Declared(_located(wanted, text), (), bool(project or poetry), named)


def _setup_script(text: str) -> Declared:
    try:
        nodes = [
            node
            for piece in large.pieces(text[:_LONGEST_SETUP])
            for node in ast.walk(ast.parse(piece))
        ]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Declared([])  # reported when it is read as Python
    assigned = {
        node.targets[0].id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    given = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}

    def texts(keyword: str) -> list[str]:
        parts = ast.walk(given[keyword]) if keyword in given else ()
        return [
            text
            for part in parts
            if isinstance(part, (ast.Name, ast.Constant))
            for text in texts_in(assigned.get(getattr(part, "id", ""), part))
        ]

    matches = (
        re.fullmatch(r"\s*(\S+?)\s*=\s*(\S+:\S+)\s*", each) for each in texts("entry_points")
    )
    scripts = tuple((match[1], match[2]) for match in matches if match)
    return Declared(_located(texts("install_requires"), text), (), "setup" in text, scripts)


def _conda_environment(path: str, text: str) -> Declared:
    """As `cudashim pip install -r` reads it."""
    try:
        translation = conda.translate(path, text)
    except ValueError as error:
        raise Refused(str(error)) from None
    if translation is None:
        return Declared([])
    return Declared(list(requirements.lines_of(translation.text)), tuple(translation.left_out))


def findings_in(declared: Declared, backend: Backend) -> list[Finding]:
    found = []
    for line in declared.lines:
        if line.need and installs.applies_here(line.need):
            finding = knowledge.about_requirement(line.need.name, backend)
            finding = finding or installs.moved_pin(line.need)
            found += [finding._replace(line=line.number)] if finding else []
        elif line.text and not (line.need or line.option):
            what = f"not a requirement that pip can read: {line.text[:60]}"
            found.append(Finding("difference", what, "Correct or remove the line.", line.number))
    return found
