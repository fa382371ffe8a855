"""Preprocessed C++ as editable tokens. Edits add no lines, so errors keep their file and line."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
_ENDS_OF_TEMPLATE = frozenset(["", *"; { } ) ] = ?".split()])
_ASSIGNMENTS = frozenset("= += -= *= /= %= |= &= ^=".split())
_KEYWORDS = frozenset(
    "return if else while for do switch case throw new delete constexpr not and or".split()
)


class Declaration(NamedTuple):
    """One that stands at namespace scope. `body` is its opening brace, or else its last token."""

    start: int
    body: int
    end: int


class _Wrap(NamedTuple):
    span: range
    before: str
    after: str


def is_literal(text: str) -> bool:
    return text[:1].isdigit() or (len(text) > 1 and (text[0] == "." or text[-1] in "\"'"))


def ends_operand(text: str) -> bool:
    """Whether a `*`, `&` or `[` that comes after this token has a left operand."""
    return is_name(text) or is_literal(text) or text in (")", "]")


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
        self._wraps: dict[int, list[_Wrap]] = defaultdict(list)  # by their first token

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
        return "{}:{}".format(*self.file_and_line(at))

    def file_and_line(self, at: int) -> tuple[str, int]:
        first, path, line = next(region for region in reversed(self._regions) if region[0] <= at)
        gaps = "".join(self._gaps[first : at + 1])
        return path, line + _LINE_MARKER.split(gaps)[-1].count("\n")

    def find(self, *wanted: str) -> list[int]:
        return [at for at, word in enumerate(self.words) if word in wanted]

    def within(self, span: range) -> list[str]:
        return self.words[span.start : span.stop]

    def inside(self, opener: int) -> range:
        return range(opener + 1, self.partner[opener])

    def is_joined(self, at: int) -> bool:
        """Whether a token touches the one before. `<<` and `>>` are two tokens each."""
        return not self._gaps[at]

    def is_member(self, at: int) -> bool:
        return self.words[at - 1] in (".", "->", "::")

    def assignment_end(self, at: int) -> int | None:
        """If an assignment operator starts here, the first token after it."""
        if self.words[at] in _ASSIGNMENTS:
            return at + 1
        is_shift = self.words[at] in ("<", ">") and self.words[at + 1] == self.words[at] + "="
        return at + 2 if is_shift and self.is_joined(at + 1) else None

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

    def template_end(self, opener: int, names_a_type: bool = False) -> int | None:
        """The `>` that closes a `<`, unless it is a comparison.

        In an expression, template arguments come before a call, a member or a brace.
        """
        words, depth = self.words, 0
        for at in self.same_level(opener):
            if words[at] == "<" and is_name(words[at - 1]) and words[at + 1] not in ("<", "<="):
                depth += 1
            elif (
                not depth
                or words[at] in _ENDS_OF_TEMPLATE
                or (words[at] in ("&&", "||") and not names_a_type)
            ):
                return None
            elif words[at] == ">" and not (depth := depth - 1):
                return at if names_a_type or words[at + 1] in ("(", "::", "{") else None
        return None

    def outside_templates(self, span: range, names_a_type: bool = False) -> Iterator[int]:
        """As `same_level`, less template arguments too."""
        resume = span.start
        for at in self.same_level(span.start, span.stop):
            if at >= resume:
                yield at
                if self.words[at] == "<":
                    resume = (self.template_end(at, names_a_type) or at) + 1

    def parts(self, span: range, names_a_type: bool = False) -> list[range]:
        """What the commas in a list divide it into."""
        commas = [at for at in self.outside_templates(span, names_a_type) if self.words[at] == ","]
        starts = [span.start, *(at + 1 for at in commas)]
        return list(map(range, starts, [*commas, span.stop])) if span else []

    def expression_from(self, start: int) -> range:
        """As far as a comma, or the end of the statement or brackets that it is in."""
        questions = 0
        for at in self.outside_templates(range(start, len(self.words))):
            questions += {"?": 1, ":": -1}.get(self.words[at], 0)
            if questions < 0 or self.words[at] in (",", ";", ")", "]", "}"):
                break
        return range(start, at)

    def opener_around(self, at: int) -> int:
        """The innermost bracket that a token is inside."""
        at -= 1
        while at > 0 and self.words[at] not in _CLOSERS:
            at = min(at, self.partner.get(at, at)) - 1
        return at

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

    def wrap(self, span: range, before: str, after: str = "") -> None:
        """Put text around some tokens. The longer wrap is outside, or else the later."""
        self._wraps[span.start].append(_Wrap(span, before, after))

    def erase(self, start: int, end: int) -> None:
        self.output[start:end] = [""] * (end - start)
        for at in range(start, end):
            self._wraps[at] = [wrap for wrap in self._wraps[at] if wrap.span.stop > end]

    def cut(self, start: int, end: int) -> str:
        text = self.text(start, end)
        self.erase(start, end)
        self._gaps[start:end] = [""] * (end - start)
        return text

    def _edited(self, span: range, replaced: Mapping[range, str]) -> Iterator[tuple[int, str]]:
        """Each token with the text around it. A replaced span comes as one, inside its wraps."""
        longest = {each.start: each for each in sorted(replaced, key=len) if each.stop <= span.stop}
        closing: dict[int, str] = defaultdict(str)
        at = span.start
        while at < span.stop:
            piece = longest.get(at)
            end, text = (piece.stop, replaced[piece]) if piece else (at + 1, self.output[at])
            wraps = [w for w in self._wraps.get(at, ()) if end <= w.span.stop <= span.stop]
            wraps.sort(key=lambda wrap: len(wrap.span))
            for wrap in reversed(wraps):
                closing[wrap.span.stop] = wrap.after + closing[wrap.span.stop]
            yield at, "".join(w.before for w in reversed(wraps)) + text + closing.pop(end, "")
            at = end

    def text(self, start: int = 0, end: int | None = None) -> str:
        span = range(start, len(self.words) if end is None else end)
        return "".join(self._gaps[at] + text for at, text in self._edited(span, {}))

    def copy(self, span: range, replaced: Mapping[range, str] | None = None) -> str:
        """The edited text of some tokens, on one line, for use in another place."""
        pieces = self._edited(span, replaced or {})
        return "".join(" " * (not self.is_joined(at)) + text for at, text in pieces)

    def as_file(self, name: str, text: str, at: int) -> str:
        """Text to put at a token, which the compiler's messages will place in a file `name`."""
        path, line = self.file_and_line(at)
        escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
        return f'\n# 1 "{name}"\n{text}\n# {line} "{escaped}"\n'

    def numbered(self, name: str, spans: Iterable[range]) -> str:
        """The text, with each token of `spans` on the line of its number in a file `name`."""
        marks = {}
        for span in spans:
            marks.update({at: f'\n# {at} "{name}"\n' for at in span if self._may_start_line(at)})
            marks.setdefault(span.stop, '\n# 1 "<elsewhere>"\n')
        pieces = self._edited(range(len(self.words)), {})
        return "".join(self._gaps[at] + marks.get(at, "") + text for at, text in pieces)

    def _may_start_line(self, at: int) -> bool:
        """False for the second half of one of the compiler's tokens."""
        before, word = self.words[at - 1], self.words[at]
        is_half = (
            (before[-1] in "<>.=" and word[0] in "<>.*") or "'" in word or '"' in before + word
        )
        return not (is_half and self.is_joined(at))
