"""The functions that run on the device, and which of them reach which."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from . import statements
from .statements import Statement, Variable
from .tokens import Source, ends_operand

MARKS = ("__global__", "__device__", "__host__", "__constant__")
SPECIFIERS = frozenset(
    [*MARKS, *"static inline __inline__ __noinline__ constexpr explicit".split()]
)
_NOT_NAMES = ("__attribute__", "alignas", "decltype", "noexcept", *MARKS)


@dataclass(eq=False)
class Function:
    name: str  # empty for a lambda, an operator or a constructor: code reaches those unnamed
    name_at: int
    head: range
    parameter_list: range
    body: Statement
    parameters: list[tuple[Variable, list[str]]]  # each with the words of its type
    words: frozenset[str]
    is_kernel: bool
    is_free: bool  # defined outside any class or function
    lambdas: list[Function] = field(default_factory=list)

    @property
    def span(self) -> range:
        return range(self.head.start, self.body.span.stop)


def declared_name(source: Source, start: int, end: int) -> int | None:
    """Where the name is in the head of a function."""
    for at in source.same_level(start, end):
        if source.words[at] == "(":
            name = source.name_before(at)
            if source.words[name] not in _NOT_NAMES:
                return name
    return None


class DeviceCode:
    """`functions` holds those with a mark of CUDA's, less the ones inside another."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.declarations = list(source.declarations())
        self._free = {each.body: each.start for each in self.declarations}
        self.functions: list[Function] = []
        for mark in source.find("__global__", "__device__"):
            if not self.functions or mark not in self.functions[-1].span:
                self.functions += filter(None, [self._function_at(mark)])
        self.kernels = [function for function in self.functions if function.is_kernel]
        self.helpers = [function for function in self.functions if not function.is_kernel]
        heads = {function.name_at for function in self.functions}
        self._passed_around = {
            source.words[at]
            for at in source.find(*(helper.name for helper in self.helpers if helper.name))
            if at not in heads
            and source.words[at - 1] in ("&", "=", ",", "(", "<")
            and source.words[self._after_template(at + 1)] in (",", ")", ";", ">")
            and not any(at in each.span and self._has_variable(each, at) for each in self.functions)
        }

    def _after_template(self, at: int) -> int:
        return (self.source.template_end(at, names_a_type=True) or at - 1) + 1

    def _has_variable(self, function: Function, use: int) -> bool:
        known = (*function.parameters, *statements.declared_in(self.source, function.body))
        return any(variable.name == self.source.words[use] for variable, _ in known)

    def _function_at(self, mark: int) -> Function | None:
        source, words = self.source, self.source.words
        is_lambda = words[mark - 1 - (words[mark - 1] == "__host__")] == "]"
        brace = source.next_of(mark, "{", ";")
        initialises = any(words[at] == ":" for at in source.same_level(mark, brace))
        while initialises and words[brace] == "{" and words[brace - 1] not in (")", "}"):
            brace = source.next_of(source.partner[brace] + 1, "{", ";")
        name = declared_name(source, mark, brace)
        if words[brace] != "{" or (name is None and not is_lambda):
            return None
        if is_lambda or name is None:
            return self._function("", mark, mark, brace)
        start = self._free.get(brace, source.statement_start(mark))
        before = name - 1
        while words[before] == "::":
            before = source.name_before(before) - 1
        has_type = words[before] not in (*SPECIFIERS, "~") and "operator" not in words[start:brace]
        return self._function(words[name] * has_type, name, start, brace)

    def _function(self, name: str, name_at: int, start: int, brace: int) -> Function:
        source, words = self.source, self.source.words
        opener = source.next_of(name_at + 3 * source.reads(name_at, "operator ( )"), "(", "{")
        listed = source.inside(opener) if opener < brace else range(0)
        body = statements.parse(source, brace)
        parameters = [
            (variable, words[part.start : variable.at])
            for part in source.parts(listed, names_a_type=True)
            for variable in statements.declared(source, part)
        ]
        return Function(
            name,
            name_at,
            range(start, brace),
            listed,
            body,
            parameters,
            frozenset(words[start : body.span.stop]),
            is_kernel="__global__" in words[start:brace],
            is_free=brace in self._free and words[name_at - 1] != "::",
            lambdas=list(self._lambdas_in(body.span)),
        )

    def _lambdas_in(self, span: range) -> Iterator[Function]:
        words, resume = self.source.words, span.start
        for at in span:
            if at >= resume and words[at] == "[" and not ends_operand(words[at - 1]):
                brace = self.source.next_of(at, "{", ";", ")", "]")
                if words[brace] == "{" and words[at + 1] != "[":
                    yield self._function("", at, at, brace)
                    resume = self.source.partner[brace]

    def with_lambdas(self, functions: Iterable[Function]) -> Iterator[Function]:
        for function in functions:
            yield function
            yield from self.with_lambdas(function.lambdas)

    def is_reached_unnamed(self, function: Function) -> bool:
        is_hidden = not function.name or function.name in (*self._passed_around, "begin", "end")
        return is_hidden and not function.is_kernel

    def reaching(self, is_wanted: Callable[[Function], bool]) -> set[Function]:
        """The functions that are wanted, or name one that is, however indirectly."""
        found = set(filter(is_wanted, self.functions))
        while True:
            names = {function.name for function in found if not function.is_kernel}
            more = {f for f in self.functions if f not in found and not names.isdisjoint(f.words)}
            if not more:
                return found
            found |= more
