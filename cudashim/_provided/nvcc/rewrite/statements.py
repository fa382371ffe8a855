"""The statements of a function's body, and the variables that one declares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .tokens import Source, is_name

LOOPS = ("for", "while", "do")
_NOTHING = range(0)
_WITH_PARENTHESES = ("__attribute__", "alignas", "decltype")
_NOT_VARIABLES = ("goto", "using", "typedef", "namespace", "static_assert")


@dataclass(eq=False)
class Statement:
    """`kind` is its keyword, or else "block", "label" or "simple"."""

    kind: str
    span: range
    children: list[Statement] = field(default_factory=list)
    head: range = _NOTHING  # what is in its parentheses; of a simple one, all but the semicolon

    def walk(self) -> Iterator[Statement]:
        yield self
        for child in self.children:
            yield from child.walk()

    def as_list(self) -> list[Statement]:
        return self.children if self.kind == "block" else [self]


class Variable(NamedTuple):
    name: str
    at: int
    marks: frozenset[str]  # those of * & && [ that its declarator has
    value: range  # its initialiser, from the = or the bracket on

    @property
    def is_reference(self) -> bool:
        return not self.marks.isdisjoint(("&", "&&"))


def parse(source: Source, start: int) -> Statement:
    words, at = source.words, start
    while source.reads(at, "[ ["):  # an attribute
        at = source.partner[at] + 1
    kind = words[at]
    if kind == "{":
        children, inside = [], source.inside(at)
        at = inside.start
        while at < inside.stop:
            children.append(parse(source, at))
            at = children[-1].span.stop
        return Statement("block", range(start, inside.stop + 1), children)
    if kind == "do":
        body = parse(source, at + 1)
        head = source.inside(body.span.stop + 1)
        return Statement(kind, range(start, head.stop + 2), [body], head)
    if kind in ("if", "for", "while", "switch"):
        head = source.inside(source.next_of(at, "("))
        children = [parse(source, head.stop + 1)]
        if kind == "if" and words[children[0].span.stop] == "else":
            children.append(parse(source, children[0].span.stop + 1))
        kind += " constexpr" * (words[at + 1] == "constexpr")
        return Statement(kind, range(start, children[-1].span.stop), children, head)
    if kind == "case" or (is_name(kind) and words[at + 1] == ":"):
        return Statement("label", range(start, source.next_of(at, ":") + 1))
    end = source.next_of(at, ";", "}")
    kind = kind if kind in ("return", "break", "continue", "goto") else "simple"
    return Statement(kind, range(start, max(end + (words[end] == ";"), at + 1)), [], range(at, end))


def clauses(source: Source, head: range) -> list[range]:
    """What the semicolons in a statement's parentheses divide them into."""
    ends = [at for at in source.same_level(head.start, head.stop) if source.words[at] == ";"]
    return list(map(range, [head.start, *(at + 1 for at in ends)], [*ends, head.stop]))


def escaping_jumps(statement: Statement) -> list[Statement]:
    """Each `return`, `break` and `continue` that leaves a statement."""
    if statement.kind in ("return", "break", "continue"):
        return [statement]
    caught = ["break"] * (statement.kind in (*LOOPS, "switch"))
    caught += ["continue"] * (statement.kind in LOOPS)
    jumps = (jump for child in statement.children for jump in escaping_jumps(child))
    return [jump for jump in jumps if jump.kind not in caught]


def declared(source: Source, span: range) -> list[Variable]:
    """The variables that some tokens declare. None if they are an expression."""
    if not span or source.words[span.start] in _NOT_VARIABLES:
        return []
    found = [_declarator(source, span, has_type=True)]
    while found[-1] and found[-1].value.stop < span.stop:
        rest = range(found[-1].value.stop + 1, span.stop)
        found.append(_declarator(source, rest, has_type=False))
    return [variable for variable in found if variable]


def _declarator(source: Source, span: range, has_type: bool) -> Variable | None:
    words, names, marks, value = source.words, [], set(), span.stop
    for at in source.outside_templates(span, names_a_type=True):
        word = words[at]
        if word in _WITH_PARENTHESES or (word == "(" and words[at - 1] in _WITH_PARENTHESES):
            names += [at] * (word == "decltype")
        elif is_name(word) or word == "constexpr":
            names += [at] * (words[at - 1] != "::" or not names)
        elif (word in ("*", "&", "&&") and (names or not has_type)) or (
            word == "[" and len(names) > has_type
        ):
            marks.add(word)
        elif word in ("=", ",", "(", "{", ":"):
            value = at
            break
        elif word != "::" and not (word == "<" and source.template_end(at, names_a_type=True)):
            return None
    if len(names) <= has_type or words[names[-1] + 1] in ("::", "<", "*", "&"):
        return None
    end = source.parts(range(value, span.stop))[0].stop if value < span.stop else value
    return Variable(words[names[-1]], names[-1], frozenset(marks), range(value, end))


def declared_in(source: Source, body: Statement) -> Iterator[tuple[Variable, list[str]]]:
    """Every local variable, with the words of its declaration's type."""
    for statement in body.walk():
        if statement.kind in ("simple", "for"):
            span = clauses(source, statement.head)[0]
            variables = declared(source, span)
            for variable in variables:
                yield variable, source.words[span.start : variables[0].at]
