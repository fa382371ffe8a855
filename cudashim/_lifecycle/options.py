"""Check what the user gave for each setting. A keyword, a flag and a variable share a parser."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from .._catalog import packages
from .._core.errors import SettingError
from .._core.settings import Settings, variable_for

MAX_DEVICES = 64
_VERSION = r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?"


def _backend(value: object) -> str:
    if not isinstance(value, str) or not value.strip().isidentifier():
        raise ValueError("a backend's name, such as cpu, sim, xpu or npu")
    return value.strip().lower()


def _switch(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("1 or 0")
    return text in ("1", "true", "yes", "on")


def _output_file(value: Any) -> str:
    is_path = isinstance(value, (str, bytes, os.PathLike))
    path = os.path.abspath(os.fsdecode(value)) if is_path else ""
    if not path or os.path.isdir(path) or not os.access(os.path.dirname(path), os.W_OK):
        raise ValueError("a file in a folder that exists and can be written")
    return path


def _names(pattern: str, expected: str) -> Callable[[Any], tuple[str, ...]]:
    def parse(value: object) -> tuple[str, ...]:
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        parts = [
            part.strip()
            for item in items
            for part in (item.split(",") if isinstance(item, str) else ["?"])
        ]
        names = tuple(dict.fromkeys(filter(None, parts)))
        if not all(re.fullmatch(pattern, name) for name in names):
            raise ValueError(expected)
        return names

    return parse


def _capability(value: object) -> tuple[int, int]:
    text = ".".join(map(str, value)) if isinstance(value, (tuple, list)) else str(value)
    if not (match := re.fullmatch(r"\s*(\d+)[.,](\d+)\s*", text)):
        raise ValueError("major.minor, such as 8.0")
    return int(match[1]), int(match[2])


def _devices(value: Any) -> int:
    if not str(value).strip().isdecimal() or not 1 <= int(value) <= MAX_DEVICES:
        raise ValueError(f"a whole number from 1 to {MAX_DEVICES}")
    return int(value)


def _size(value: object) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?(b?)\s*", str(value).lower())
    if match:
        base = 1000 if match[4] and not match[3] else 1024
        size = int(float(match[1]) * base ** " kmgt".index(match[2] or " "))
        if 0 < size < 2**60:
            return size
    raise ValueError("a positive size, such as 4GiB, 512MB or a number of bytes")


def _float64(value: object) -> str:
    text = str(value).strip().lower()
    if text not in ("exact", "narrow"):
        raise ValueError("exact or narrow")
    return text


def _stand_ins(value: object) -> tuple[str, ...]:
    expected = f"all, or any of {', '.join(packages.STAND_INS)}, each as NAME or NAME==VERSION"
    chosen: dict[str, str] = {}
    for item in _names(rf"[\w.-]+(\s*==\s*{_VERSION})?", expected)(value):
        name, _, version = (part.strip() for part in item.partition("=="))
        if item == "all":
            chosen = {**{name: name for name in packages.STAND_INS}, **chosen}
            continue
        stand_in = packages.STAND_INS.get(name) or packages.stand_in_for_distribution(name)
        if stand_in is None:
            raise ValueError(expected)
        if version:
            chosen[stand_in.name] = f"{stand_in.name}=={version}"
        chosen.setdefault(stand_in.name, stand_in.name)
    return tuple(chosen.values())


_DOTTED = r"[^\W\d]\w*(\.\w+)*"
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "backend": _backend,
    "strict": _switch,
    "quiet": _switch,
    "report": _switch,
    "report_file": _output_file,
    "native": _names(_DOTTED, "importable package names, such as my_package"),
    "helpers": _names(f"{_DOTTED}:{_DOTTED}", "module:function"),
    "capability": _capability,
    "devices": _devices,
    "device_memory": _size,
    "provide": _stand_ins,
    "float64": _float64,
    "retired": _switch,
}


def resolve(**given: Any) -> Settings:
    """Combine what was given with the environment, which fills in whatever was left out."""
    values = {}
    for name, parse in _PARSERS.items():
        source, value = name, given.get(name)
        if value is None or (isinstance(value, (tuple, list)) and not value):
            source = variable_for(name)
            value = os.environ.get(source) or None
        if value is not None:
            try:
                values[name] = parse(value)
            except ValueError as expected:
                raise SettingError(f"{source} is {value!r}, but must be {expected}") from None
    return Settings(**values)
