"""Whether a failure at some place in a program would stop it."""

from __future__ import annotations

import ast
import builtins
import enum
import re
from collections.abc import Sequence
from typing import NamedTuple


class Risk(enum.IntEnum):
    """Along one route to a line the lowest holds, and among several routes the highest."""

    UNREACHED = 0
    HANDLED = 1  # the program carries on without it
    UNCLEAR = 2  # behind a test or a handler whose outcome cannot be read off the source
    POSSIBLE = 3  # it stops the program if a branch is taken, or a function called
    CERTAIN = 4


Error = type[BaseException]
# The errors that are told apart, each before its bases. Nothing is taken to catch the last.
ERRORS: tuple[Error, ...] = (
    ModuleNotFoundError,
    ImportError,
    FileNotFoundError,
    AttributeError,
    RuntimeError,
    Exception,
    SystemExit,
)


class Handler(NamedTuple):
    catches: tuple[Error, ...]
    risk: Risk  # CERTAIN if it ends by raising
    raises: Error | None = None  # None: the same error


class Context(NamedTuple):
    scope: str = ""  # "function", "Class.method", MAIN, or "" for what runs at import
    risk: Risk = Risk.CERTAIN  # as far as the branches around it say
    tries: tuple[tuple[Handler, ...], ...] = ()  # innermost first
    tested: frozenset[str] = frozenset()  # the optional imports that those branches ask about

    def at_most(self, risk: Risk) -> Context:
        return self if self.risk <= risk else self._replace(risk=risk)


MAIN = "__main__"  # the scope of what runs only when the file is the program


def fate(error: Error, tries: tuple[tuple[Handler, ...], ...]) -> tuple[Risk, Error]:
    """What the handlers make of an error, and which error the caller then has to handle."""
    for handlers in tries:
        handler = next((each for each in handlers if issubclass(error, each.catches)), None)
        if handler and handler.risk < Risk.CERTAIN:
            return handler.risk, SystemExit
        if handler:
            error = handler.raises or error
    return Risk.CERTAIN, error


def dotted(node: ast.AST | None) -> list[str]:
    """`a.b.c` as a list, or nothing if the node is not a plain dotted name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


def _error_classes(node: ast.AST | None) -> tuple[Error, ...]:
    if node is None:
        return (Exception,)
    names = (getattr(part, "id", "") for part in ast.walk(node))
    classes = (getattr(builtins, name.replace("BaseException", "Exception"), 0) for name in names)
    return tuple(each for each in classes if isinstance(each, type) and issubclass(each, Exception))


def suppressed(call: ast.Call) -> Handler:
    return Handler(_error_classes(call), Risk.HANDLED)


def _called(statement: ast.AST) -> str:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ".".join(dotted(statement.value.func)) or getattr(statement.value.func, "attr", "?")
    return ""


_EXITS = re.compile(r"(\w+\.)?_?(exit|quit|abort)|\w*parser\.error")
_HARMLESS = re.compile(r"print|warn|log|debug|info|error|exception|write|append")


def stops(statement: ast.AST) -> bool:
    if isinstance(statement, ast.Assert):
        return isinstance(statement.test, ast.Constant) and not statement.test.value
    return isinstance(statement, ast.Raise) or bool(_EXITS.fullmatch(_called(statement)))


def _may_stop(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):  # with no value, or a status, it may be main() giving up
        return node.value is None or type(getattr(node.value, "value", None)) is int
    called = _called(node).lower()
    return stops(node) or bool(called and not _HARMLESS.search(called))


def _may_any_stop(body: Sequence[ast.AST]) -> bool:
    pending = list(body)
    while pending:
        node = pending.pop()
        if _may_stop(node):
            return True
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.expr)):
            pending += ast.iter_child_nodes(node)
    return False


def read_handler(handler: ast.ExceptHandler) -> Handler:
    catches = _error_classes(handler.type)
    last = next(filter(stops, handler.body), None)
    if last is None:
        return Handler(catches, Risk.UNCLEAR if _may_any_stop(handler.body) else Risk.HANDLED)
    if not isinstance(last, ast.Raise):
        return Handler(catches, Risk.CERTAIN, SystemExit)
    raised = dotted(getattr(last.exc, "func", last.exc))
    if last.exc is None or raised == [handler.name]:
        return Handler(catches, Risk.CERTAIN)
    named = getattr(builtins, "".join(raised), None)
    known = (each for each in ERRORS if isinstance(named, type) and issubclass(named, each))
    return Handler(catches, Risk.CERTAIN, next(known, Exception))


_FEATURE_TEST = re.compile(
    r"hasattr|find_spec|(?<![A-Za-z])(version|VERSION)(?![a-z])|Version(?![a-z])"
    r"|is_(?!available|cuda_|gpu_)\w+_available"
)


def is_feature_test(words: Sequence[str]) -> bool:
    """Whether a test with these names in it asks what is installed."""
    return bool(_FEATURE_TEST.search(" ".join(words)))


def is_main_test(test: ast.expr) -> bool:
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Eq):
        return False
    sides = (test.left, test.comparators[0])
    return [dotted(side) for side in sides if dotted(side)] == [["__name__"]] and any(
        getattr(side, "value", None) == MAIN for side in sides
    )


def implied(test: ast.expr, outcome: bool) -> list[tuple[ast.expr, bool]]:
    """The parts of a test whose truth follows from its outcome. `x is None` counts as `not x`."""
    known, pending = [], [(test, outcome)]
    while pending:
        node, truth = pending.pop()
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            pending.append((node.operand, not truth))
        elif isinstance(node, ast.BoolOp):
            if isinstance(node.op, ast.And) == truth:
                pending += [(value, truth) for value in node.values]
        elif isinstance(node, ast.Compare) and getattr(node.comparators[0], "value", 0) is None:
            pending.append((node.left, truth == isinstance(node.ops[0], (ast.IsNot, ast.NotEq))))
        else:
            known.append((node, truth))
    return known
