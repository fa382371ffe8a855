"""Parse a large source in little memory.

Python's parser takes some 500 bytes for each token, so a 2 MiB table of numbers would take a
gigabyte. Long literals, which hold nothing for scan, are emptied first. What is left is parsed a
few top-level statements at a time. Every line keeps its number.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from .files import Refused

_PIECE = 20_000  # characters
_LONG_LITERAL = 5_000
_MOST_TOKENS = 80_000  # that are parsed at once
_TEXT = "|".join(  # a comment or a string
    (
        r"\#[^\n]*",
        *(rf"{quote}{{3}}[\s\S]*?(?<!\\){quote}{{3}}" for quote in "'\""),
        *(rf"{quote}[^{quote}\\\n]*(?:\\[\s\S][^{quote}\\\n]*)*{quote}" for quote in "'\""),
    )
)
_STRUCTURE = re.compile(
    rf"""{_TEXT}
    |(?P<opens>[(\[{{])|(?P<closes>[)\]}}])
    |(?P<attribute>\b[A-Za-z_]\w*\.(?!array\b|nan\b|inf\b|float\d\d\b)(?=[A-Za-z_]))
    |(?P<statement>(?<!\\)\n(?=[A-Za-z_@])(?!(?:else|elif|except|finally)\b))""",
    re.VERBOSE,
)
_TOKEN = re.compile(rf"{_TEXT}|[\w.]+|\S")


def _without_long_literals(source: str) -> str:
    """Empty each long pair of brackets that names no attribute, as `torch.cuda` would be one."""
    opened: list[int] = []
    spans: list[tuple[int, int]] = []
    last_attribute = -1
    for match in _STRUCTURE.finditer(source):
        if match.lastgroup == "opens":
            opened.append(match.end())
        elif match.lastgroup == "attribute":
            last_attribute = match.start()
        elif match.lastgroup == "closes" and opened:
            start = opened.pop()
            is_import = source.endswith("import (", 0, start)
            if match.start() - start > _LONG_LITERAL and last_attribute < start and not is_import:
                while spans and spans[-1][0] > start:
                    spans.pop()
                spans.append((start, match.start()))
    parts, done = [], 0
    for start, end in spans:
        parts += [source[done:start], "_" + "\n" * source.count("\n", start, end)]
        done = end
    return "".join([*parts, source[done:]])


def _statement_starts(source: str) -> Iterator[int]:
    depth, is_decorated = 0, source.startswith("@")
    for match in _STRUCTURE.finditer(source):
        depth += {"opens": 1, "closes": -1}.get(match.lastgroup or "", 0)
        if match.lastgroup == "statement" and depth == 0:
            if not is_decorated:
                yield match.end()
            is_decorated = source[match.end()] == "@"
    yield len(source)


def _is_too_long(source: str) -> bool:
    beyond = itertools.islice(_TOKEN.finditer(source), _MOST_TOKENS, None)
    return len(source) > _MOST_TOKENS and next(beyond, None) is not None


def pieces(source: str) -> Iterator[str]:
    """Sources that together are this one, each after as many empty lines as came before it."""
    if not _is_too_long(source):
        yield source
        return
    source, start, lines = _without_long_literals(source), 0, 0
    for end in _statement_starts(source):
        if end - start > _PIECE or end == len(source):
            piece = source[start:end]
            if _is_too_long(piece):
                raise Refused(
                    f"a statement is too long or too deeply nested: over {_MOST_TOKENS:,} tokens"
                )
            yield "\n" * lines + piece
            start, lines = end, lines + piece.count("\n")
