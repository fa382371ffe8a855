"""Preprocessed C++ as editable tokens. Edits add no lines, so errors keep their file and line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE_MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)"(.*)\n', re.MULTILINE)
_TOKEN = re.compile(
    r"""((?:\s|^\#.*)*)(
        (?:u8|[uUL])?R"(?P<fence>[^(\s]*)\((?s:.*?)\)(?P=fence)"
      | "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*'
      | \.?\d(?:[eEpP][+-]|[\w.'])* | [\w$\x80-\xff]+
      | -> | :: | && | \|\| | \+\+ | -- | [-+*/%&|^=!<>]= | \S | \Z)""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_MARK = re.compile(r"__(device|host)__\b")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_KEYWORDS = frozenset(
    "return if else while for do switch case throw new delete constexpr not and or".split()
)


class Declaration(NamedTuple):
    """One that stands at namespace scope. `body` is its opening brace, or else its last token."""

    start: int
    body: int
    end: int


def is_name(text: str) -> bool:
    return (text[:1].isalpha() or text[:1] == "_") and text[-1] != '"' and text not in _KEYWORDS


def _unescaped(path: str) -> str:
    """The text was read as Latin-1, which keeps every byte."""
    return os.fsdecode(path.encode("latin-1").decode("unicode_escape").encode("latin-1"))


class Source:
    """Only the program's own files, and torch's CUDA headers, are split into tokens."""

    def __init__(self, preprocessed: str) -> None:
        self.words: list[str] = []
        self.own_files: set[str] = set()
        self.skips_device_code = False
        self._gaps: list[str] = []
        self._regions: list[tuple[int, str, int]] = []  # first token, file, line
        self._skipped: list[str] = []
        pieces = _LINE_MARKER.split(preprocessed)
        self._skipped.append(pieces[0])
        for at in range(1, len(pieces), 4):
            self._read_region(*pieces[at : at + 4])
        self._add("", "")  # looking one past either end finds this
        self.output = list(self.words)
        self.partner = self._pair_brackets()

    def _read_region(self, line: str, escaped: str, flags: str, text: str) -> None:
        self._skipped.append(f'# {line} "{escaped}"{flags}\n')
        is_system = "3" in flags or escaped.startswith("<") or escaped.endswith("/")
        if is_system and not escaped.endswith(".cuh"):
            self.skips_device_code |= "threadIdx" in text and "/csrc/cudashim/" not in escaped
            self._skipped.append(_MARK.sub("", text))
            return
        path = _unescaped(escaped)
        self.own_files.add(path)
        self._regions.append((len(self.words), path, int(line)))
        for gap, word, _ in _TOKEN.findall(text):
            if word:
                self._add(gap, word)
            else:
                self._skipped.append(gap)

    def _add(self, gap: str, word: str) -> None:
        self._gaps.append("".join(self._skipped) + gap)
        self._skipped.clear()
        self.words.append(word)

    def _pair_brackets(self) -> dict[int, int]:
        partner, open_ones = {}, []
        for at, word in enumerate(self.words):
            if word in _CLOSERS:
                open_ones.append(at)
            elif open_ones and word == _CLOSERS[self.words[open_ones[-1]]]:
                partner[at] = open_ones.pop()
                partner[partner[at]] = at
        return partner

    def is_balanced(self) -> bool:
        return len(self.partner) == sum(word in "()[]{}" for word in self.words if word)

    def place(self, at: int) -> str:
        first, path, line = next(region for region in reversed(self._regions) if region[0] <= at)
        gaps = "".join(self._gaps[first : at + 1])
        return f"{path}:{line + _LINE_MARKER.split(gaps)[-1].count(chr(10))}"

    def find(self, *wanted: str) -> list[int]:
        return [at for at, word in enumerate(self.words) if word in wanted]

    def reads(self, at: int, text: str) -> bool:
        wanted = text.split()
        return at >= 0 and self.words[at : at + len(wanted)] == wanted

    def same_level(self, start: int, end: int | None = None) -> Iterator[int]:
        """The tokens from `start` on, less the insides and the closing halves of brackets."""
        while start < (len(self.words) if end is None else end):
            yield start
            start = max(start, self.partner.get(start, start)) + 1

    def next_of(self, start: int, *wanted: str) -> int:
        return next(at for at in self.same_level(start) if self.words[at] in (*wanted, ""))

    def statement_start(self, at: int) -> int:
        while at > 0 and self.words[at - 1] not in (";", "{", "}"):
            at -= 1
        return at

    def declarations(self) -> Iterator[Declaration]:
        start = 0
        while start < len(self.words) - 1:
            body = self.next_of(start, "{", ";", "}")
            head = self.words[start:body]
            opens_scope = "namespace" in head[:2] or (head[:1] == ["extern"] and len(head) == 2)
            end = body
            if self.words[body] == "{" and not opens_scope:
                end = self.partner[body]
            yield Declaration(start, body, end)
            start = end + 1

    def template_start(self, closer: int) -> int | None:
        """The `<` that a `>` closes, unless it is a comparison."""
        depth, at = 0, closer
        while at > 0 and self.words[at] not in (";", "{", "(", "["):
            depth += {">": 1, "<": -1}.get(self.words[at], 0)
            if depth == 0:
                return at if is_name(self.words[at - 1]) else None
            at = min(at, self.partner.get(at, at)) - 1
        return None

    def name_before(self, at: int) -> int:
        """Where the name is in `name(` or `name<...>(`."""
        opener = self.template_start(at - 1) if self.words[at - 1] == ">" else None
        return (opener or at) - 1

    def operand_start(self, last: int) -> int:
        """The first token of an expression such as `a::b<T>(c)[d].e` that ends at `last`."""
        words, at = self.words, last
        while True:
            if words[at] in (")", "]"):
                opener = self.partner[at]
                at = self.name_before(opener)
                if not (is_name(words[at]) or words[at] == "]" or self.reads(at, ") [")):
                    return opener
                continue
            at = self.name_before(at + 1)
            at -= words[at - 1] == "template"
            if words[at - 1] not in (".", "->", "::"):
                return at
            if words[at - 1] == "::" and not is_name(words[self.name_before(at - 1)]):
                return at - 1
            at -= 2

    def prepend(self, at: int, text: str) -> None:
        self.output[at] = text + self.output[at]

    def append(self, at: int, text: str) -> None:
        self.output[at] += text

    def erase(self, start: int, end: int) -> None:
        self.output[start:end] = [""] * (end - start)

    def cut(self, start: int, end: int) -> str:
        text = self.text(start, end)
        self.erase(start, end)
        self._gaps[start:end] = [""] * (end - start)
        return text

    def text(self, start: int = 0, end: int | None = None) -> str:
        return "".join(map(str.__add__, self._gaps[start:end], self.output[start:end]))
