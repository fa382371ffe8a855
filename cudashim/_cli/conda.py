"""Conda's environment files, read as requirements for pip."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._catalog import conda_names

_CLAUSE = r"[<>!~=]*[\d*][\w.*+!]*"
_PACKAGE = re.compile(rf"([\w.-]+)(?:(?=[<>!~=])({_CLAUSE}(?:[,|]{_CLAUSE})*)(?:=([\w.*+]+))?)?")


class Item(NamedTuple):
    number: int  # of its line
    text: str
    for_pip: bool  # it stands in the `pip:` list


def items(text: str) -> Iterator[Item]:
    """The entries under `dependencies`. Only its two lists matter, so this needs no YAML library.

    Raises ValueError for a form that it would misread.
    """
    section, pip_indent = "", sys.maxsize
    for number, line in enumerate(text.splitlines(), 1):
        if re.match(r"(dependencies|\s*-\s+pip)\s*:\s*\[", line):
            raise ValueError(f"line {number} has a list in brackets. Write one item on each line")
        if key := re.match(r"(\w+)\s*:", line):
            section = key[1]
        item = re.match(r"(\s*)-\s+(.*)", re.sub(r"\s#.*", "", line).rstrip())
        if not item or section != "dependencies":
            continue
        value = item[2][1:-1] if item[2][0] in "'\"" else item[2]
        if len(item[1]) > pip_indent:
            yield Item(number, value, True)
        elif re.fullmatch(r"pip\s*:", value):
            pip_indent = len(item[1])
        else:
            pip_indent = sys.maxsize
            yield Item(number, value, False)


def name_of(package: str) -> str:
    return re.split(r"[\s=<>!~]", package.rpartition("::")[2])[0]


def requirement_for(package: str) -> str | None:
    """Conda's `channel::name=version=build` in pip's words. None if it is no Python package."""
    text = re.sub(r"\s*([<>!~=,]+)\s*", r"\1", package.rpartition("::")[2].strip())
    if not (match := _PACKAGE.fullmatch(text.replace(" ", "="))):
        raise ValueError(f"{package!r} is not a conda package")
    name, version, build = match.groups("")
    # An exported file names each build, and that of a Python package names its Python.
    renamed = conda_names.RENAMED.get(name.lower())
    is_library = bool(build) and "py" not in build and "*" not in build and not renamed
    if is_library or conda_names.is_not_for_pip(name):
        return None
    if plain := re.fullmatch(r"=?(\d[\w.]*?)(\.?\*)?", version):  # =1.2 means 1.2.*
        is_release = re.fullmatch(r"[\d.]+", plain[1])
        version = f"=={plain[1]}.*" if is_release else f"=={plain[1]}"
    return (renamed or name) + ("" if "|" in version or version == "=*" else version)


def _from_folder(line: str, folder: str) -> str:
    """Conda runs pip in the file's folder. pip itself finds a file to include from there."""
    line = re.sub(r"^(-[rc]\s*)file:(?!//)", r"\1", line)
    match = re.fullmatch(r"((?:-e|--editable)[\s=]*)?(\.[^\[;]*|[\w-]+/[^\[;@:]*)(\[.*)?", line)
    if match is None:
        return line
    path = os.path.abspath(os.path.join(folder, match[2].strip())) + (match[3] or "")
    return f'-e "{path}"' if match[1] else path


class Translation(NamedTuple):
    text: str  # a requirements file, with each line where it stood
    conda_lines: list[int]  # those that named a conda package, which PyPI may not have
    left_out: list[str]


def translate(path: str, text: str) -> Translation | None:
    """None for a file that is not conda's. Raises ValueError for one that cannot be read."""
    text = text.removeprefix("\ufeff")
    if path.lower().endswith((".yml", ".yaml")) and re.search(r"^\w+\s*:", text, re.MULTILINE):
        entries = list(items(text))
        if not entries:
            raise ValueError("it lists nothing under `dependencies:`. Name another file")
    elif "conda create --name <env> --file" in text:  # what `conda list --export` writes
        numbered = enumerate(map(str.strip, text.splitlines()), 1)
        entries = [Item(n, line, False) for n, line in numbered if line and line[0] != "#"]
    else:
        return None
    lines = [""] * len(text.splitlines())
    conda_lines, left_out = [], []
    for number, entry, for_pip in entries:
        try:
            line = _from_folder(entry, os.path.dirname(path)) if for_pip else requirement_for(entry)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}. Correct or remove the line") from None
        if line is None:
            left_out.append(name_of(entry))
        elif not for_pip:
            conda_lines.append(number)
        lines[number - 1] = line or ""
    return Translation("\n".join(lines), conda_lines, left_out)
