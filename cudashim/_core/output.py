"""Writing files and text: no file is replaced unless it is our own earlier output."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection
from typing import Any

_LARGEST_OUTPUT = 64 << 20  # a larger file is somebody's data, and is not read


def without_credentials(text: str) -> str:
    """Mask the user, the password and any secret parameter of each URL in a text.

    People leave `@` and `/` unescaped in these, so the mask reaches to the last `@` that can end
    one. A later `@`, as in `git+https://host/repository@tag`, is left.
    """
    if "://" not in text:
        return text
    text = re.sub(r'(?<=://)[^/\s"]*@', "****@", text)
    text = re.sub(r'(?<=://)[^/\s:"\[]+:(?!\d*/)[^\s"@]*@(?:[^/\s"]*@)?', "****@", text)
    secret = r"[\w-]*(?:token|sig|key|secret|pass|credential|auth)[\w-]*"
    return re.sub(rf"""(?i)([?&]{secret}=)[^&#\s"'\\]+""", r"\1****", text)


def printable(text: str) -> str:
    """A program's text as it may reach a terminal or a log: no control codes, no credentials."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in without_credentials(text))


def is_stream(path: str) -> bool:
    """A pipe or device, which is added to. /dev/stderr is one even when it leads to a file."""
    standard = path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return standard or (os.path.exists(path) and not os.path.isfile(path))


def _holds(path: str, fields: Collection[str]) -> bool:
    size = os.path.getsize(path)
    if size == 0:  # as mktemp leaves it; but an empty __init__.py means something
        return not path.endswith(".py")
    if size > _LARGEST_OUTPUT:
        return False
    try:
        with open(path, "rb") as file:
            content = json.load(file)
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(content, dict) and all(field in content for field in fields)


def check_replaceable(path: str, fields: Collection[str]) -> None:
    """Raise FileExistsError if `path` holds anything but a JSON object with these fields."""
    if os.path.exists(path) and not is_stream(path) and not _holds(path, fields):
        raise FileExistsError(
            f"{printable(path)} exists and is not an earlier output of this kind, so it is left "
            "as it is. Name another file"
        )


def write_json(path: str, content: dict[str, Any], fields: Collection[str] = ()) -> None:
    """Write all or nothing. `fields` are those by which an earlier output is known."""
    text = without_credentials(json.dumps(content, indent=1)) + "\n"
    if is_stream(path):
        with open(path, "a", encoding="utf-8") as stream:
            stream.write(text)
        return
    check_replaceable(path, fields or content)
    path = os.path.realpath(path)
    partial = f"{path}.{os.urandom(4).hex()}.partial"
    try:
        with open(partial, "x", encoding="utf-8") as file:
            file.write(text)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)
