"""Work out a test on the version of torch or torchvision, which `cudashim pip` will not change.

It is worth doing because many are wrong today: `float(torchvision.__version__[:3]) < 0.5` is true
of 0.20. Only the few operations below are carried out, never the program's own code.
"""

from __future__ import annotations

import ast
import functools
import operator
from importlib import metadata
from typing import Any

from packaging.version import Version

from ..._core.lazy import torch
from .guards import dotted

_COMPARISONS: dict[type, Any] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Any] = {"float": float, "int": int, "str": str}
_FUNCTIONS.update(dict.fromkeys(("parse", "parse_version", "Version", "LooseVersion"), Version))
_METHODS = ("split", "startswith")


@functools.cache
def _installed(name: str) -> Any:
    if name == "torch":
        return torch.__version__  # it compares as a version, and not as text
    if name in ("torchvision", "torchaudio"):
        return metadata.version(name)
    raise LookupError(name)


def _value(node: ast.AST | None) -> Any:
    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Tuple(parts):
            return tuple(map(_value, parts))
        case ast.Attribute(ast.Name(name), "__version__"):
            return _installed(name)
        case ast.Slice(lower, upper, None):
            return slice(_value(lower), _value(upper))
        case ast.Subscript(whole, index):
            return _value(whole)[_value(index)]
        case ast.Compare(left, [comparison], [right]):
            return _COMPARISONS[type(comparison)](_value(left), _value(right))
        case ast.Call(ast.Attribute(text, method), [argument], []) if method in _METHODS:
            return getattr(str, method)(_value(text), _value(argument))
        case ast.Call(function, [argument], []):
            return _FUNCTIONS[dotted(function)[-1]](_value(argument))
    raise LookupError


def outcome(test: ast.expr) -> bool | None:
    """None if it is not such a test."""
    try:
        return bool(_value(test))
    except (LookupError, ValueError, TypeError, OverflowError, ImportError, RecursionError):
        return None
