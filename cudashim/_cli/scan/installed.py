"""Whether an installed package surely lacks a name, judged from its files. None of it is run.

A package can make names in many ways, so this errs towards saying that it has them.
"""

from __future__ import annotations

import ast
import functools
import os
import re
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ..._catalog import packages
from ..requirements import Need
from .modules import Located

_REPLACES_ITSELF = re.compile(rb"sys\.modules|\bexec\(|__path__|meta_path")
_ALIASES = re.compile(rb"sys\.modules|meta_path")
_MAKES_NAMES = re.compile(rb"import \*|__getattr__|\b(globals|locals|vars)\(\)|setattr\(")


class Packages:
    def __init__(self) -> None:
        self._text = functools.cache(_text)
        self._distributions = functools.cache(metadata.packages_distributions)

    def lacks(self, top: str, found: Located, is_module: bool) -> bool:
        """Of the first part of a name that was not found as a file."""
        if not found.rest or not found.module:
            return False
        word, own = found.rest[0].encode(), self._text(found.module)
        if word == b"*" or word.startswith(b"__"):
            return False
        if re.search(rb"\b%s\b" % word, own) or _REPLACES_ITSELF.search(own):
            return False
        everything = _files(os.path.join(found.root, top))
        if is_module:  # unless another of its files makes an alias
            return not any(
                word in text and _ALIASES.search(text) for text in map(_text, everything)
            )
        if not _MAKES_NAMES.search(own):
            return True
        borrows = re.compile(rb"^\s*from (?!\.|%s\b)\S+ import \*" % top.encode(), re.MULTILINE)
        if borrows.search(own) or _answers_for_others(own):
            return False
        return not any(word in text or borrows.search(text) for text in map(_text, everything))

    def is_added_by(self, paths: Iterable[str], word: str) -> bool:
        """Whether a program puts the name back itself, as an attribute or as a module."""
        name = word.encode()
        adds = re.compile(rb"""\.%s\s*=(?!=)|(setattr|sys\.modules).*[."']%s["']""" % (name, name))
        return any(name in text and adds.search(text) for text in map(self._text, paths))

    def release(self, top: str, needs: Iterable[Need]) -> tuple[str, bool]:
        """Its name and version, and whether installing these requirements would replace it."""
        names = self._distributions().get(top)
        if not names:
            return top, False
        version, name = metadata.version(names[0]), packages.canonical(names[0])
        is_from_a_url = metadata.distribution(names[0]).read_text("direct_url.json") is not None
        is_replaced = any(
            (need.location and not is_from_a_url)
            or not SpecifierSet(need.specifier).contains(version, prereleases=True)
            for need in needs
            if need.name == name
        )
        return f"{top} {version}", is_replaced


def _text(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b"sys.modules"  # it may do anything


def _files(package: str) -> Iterator[str]:
    for folder, _, names in os.walk(package):
        yield from (os.path.join(folder, n) for n in names if n.endswith((".py", ".so", ".pyd")))


def _answers_for_others(source: bytes) -> bool:
    """Whether the module's `__getattr__` may take names that it does not list."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return True
    return any(
        not isinstance(node.body[-1], ast.Raise) or any(isinstance(n, ast.Try) for n in node.body)
        for node in nodes
        if isinstance(node, ast.FunctionDef) and node.name == "__getattr__"
        if len(node.args.args) == 1
    )
