"""Find the files to scan, and read them however they were saved."""

from __future__ import annotations

import codecs
import io
import os
import re
import tokenize
from collections.abc import Iterator
from typing import BinaryIO

SIZE_LIMITS = {
    **dict.fromkeys(("python", "shell", "declared", "cuda"), 2 << 20),
    "notebook": 50 << 20,
}
MAX_DEPTH = 100
_KINDS = {
    **dict.fromkeys((".py", ".pyw"), "python"),
    **dict.fromkeys((".sh", ".bash", ".zsh", ".slurm", ".sbatch"), "shell"),
    ".ipynb": "notebook",
    ".cu": "cuda",
}
_SKIPPED = {
    ".git",
    ".hg",
    ".svn",
    ".tox",
    ".nox",
    ".ipynb_checkpoints",
    "__pycache__",
    "__MACOSX",
    "node_modules",
    "site-packages",
}
_DECLARES = re.compile(
    r"/([^/]*requirements[^/]*\.txt|requirements/[^/]+\.txt|pyproject\.toml"
    r"|(environment|conda)[^/]*\.ya?ml)$",
    re.IGNORECASE,
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Refused(Exception):
    """The file cannot be scanned."""


def kind_of(path: str) -> str:
    """Empty for a file that is of no interest."""
    suffix = os.path.splitext(path)[1].lower()
    if os.path.isdir(path):
        return "python"  # reached only when it could not be listed; reading it says why
    if _DECLARES.search("/" + os.path.abspath(path).replace(os.sep, "/")):
        return "declared"
    if suffix or not os.path.isfile(path):
        return _KINDS.get(suffix, "")
    try:
        with open(path, "rb") as file:
            interpreter = re.match(rb"#!.*?\b(python|(?:ba|z|da)?sh\b)", file.readline(200))
    except OSError:
        return ""
    return "" if not interpreter else "python" if interpreter[1] == b"python" else "shell"


def find(root: str) -> Iterator[str]:
    """Links to folders are followed last, and no folder is read twice."""
    if not os.path.isdir(root):
        yield from [root] if kind_of(root) else []
        return
    seen: set[str] = set()
    links = [root]
    for folder in links:  # it grows
        # A link to an enclosing folder would bring in everything around the repository.
        if folder is root or not is_inside(os.path.realpath(root), os.path.realpath(folder)):
            yield from _find_in(folder, 0 if folder is root else 1, seen, links)


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _find_in(folder: str, depth: int, seen: set[str], links: list[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    if depth > MAX_DEPTH:
        yield folder
    elif depth == 0 or not any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
        for entry in entries:
            if entry.name in _SKIPPED or entry.name.startswith("._"):  # macOS's resource forks
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _find_in(entry.path, depth + 1, seen, links)
            elif os.path.isdir(entry.path):
                links.append(entry.path)
            elif os.path.isfile(entry.path) and kind_of(entry.path):
                yield entry.path


def read(path: str, kind: str) -> str:
    if not os.path.isfile(path):
        raise Refused(
            f"not a plain file, or a folder that is unreadable or over {MAX_DEPTH} levels deep"
        )
    try:
        if os.path.getsize(path) > SIZE_LIMITS[kind]:
            raise Refused(f"larger than {SIZE_LIMITS[kind] >> 20} MiB")
        with open(path, "rb") as file:
            data = _without_outputs(file) if kind == "notebook" else file.read()
    except OSError as error:
        raise Refused(str(error.strerror).lower()) from None
    return re.sub(r"\r\n?", "\n", _decode(data)).lstrip("\ufeff").rstrip("\x1a")


def _without_outputs(file: BinaryIO) -> bytes:
    """A notebook as Jupyter indents it, less its outputs, which are nearly all of a large one.

    It is read a piece at a time. In any other layout it is kept whole.
    """
    kept, closing, at_line_start = [], b"", True
    while piece := file.readline(1 << 16):
        if not closing:
            kept.append(piece)
            if opening := at_line_start and re.fullmatch(rb'([ \t]+)"outputs": \[\r?\n', piece):
                closing = opening[1] + b"]"
        elif at_line_start and piece.startswith(closing):
            kept.append(piece)
            closing = b""
        at_line_start = piece.endswith(b"\n")
    return b"".join(kept)


def _decode(data: bytes) -> str:
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if data[:200].count(0) > len(data[:200]) // 3:  # UTF-16 with no mark
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    try:
        return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, UnicodeError, LookupError):
        return data.decode("latin-1")
