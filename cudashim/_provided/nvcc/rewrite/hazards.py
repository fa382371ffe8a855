"""Find the statements whose result depends on a GPU's timing.

Here a thread runs on until it has to wait, which no GPU does. Published kernels lean on two things
that a GPU gives them: a warp's lanes move as one, and every thread has read shared memory soon
after a barrier, well before a fast thread comes round to write it again.

`volatile` is how a program asks for the first. So every statement of a function that has anything
volatile in reach is a step that lanes take together, however the access is spelled. The one
exception is proved, not guessed: a volatile shared array that is only ever subscripted, whose uses
can all be seen. Those, and shared memory that is not volatile, are followed between barriers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from . import statements
from .functions import DeviceCode, Function
from .statements import LOOPS, Statement
from .tokens import Source, ends_operand, is_literal, is_name

_Element = tuple[str, ...]  # a name and its subscripts


class _SinceBarrier(NamedTuple):
    read: frozenset[_Element] = frozenset()
    written: frozenset[_Element] = frozenset()

    def merged(self, other: _SinceBarrier) -> _SinceBarrier:
        return _SinceBarrier(self.read | other.read, self.written | other.written)


class Hazards:
    def __init__(self, code: DeviceCode) -> None:
        self.code, self.source = code, code.source
        self.steps: set[Statement] = set()  # a warp's lanes start each of these together
        self.holds: set[Statement] = set()  # and in these, all read before any writes
        self.late_writes: set[Statement] = set()  # these wait for the block's other threads
        self.polls: set[Statement] = set()  # loops that may be waiting for another thread
        self._volatile = self._names_declared_with("volatile")
        self.shared = self._names_declared_with("__shared__")
        self.shared |= {f.name for f in code.helpers if _returns_shared(self.source, f)}
        in_lockstep = self._in_lockstep()
        self.given_shared: set[str] = set()  # the helpers that are passed shared memory
        for function in reversed(code.functions):  # callers come after what they call
            if function not in in_lockstep:
                _Flow(self, function, {}).follow()
        for function in code.with_lambdas(in_lockstep):
            if "constexpr" not in self.source.within(function.head):
                every = {each for each in function.body.walk() if self._may_touch_memory(each)}
                self.steps |= every
                self.holds |= every
                self.polls |= {each for each in every if each.kind in ("while", "do")}
        stepping = code.reaching(lambda function: self.has_any(function, self.steps))
        names = {function.name for function in stepping if not function.is_kernel}
        for function in code.with_lambdas(stepping):
            self.steps.update(
                each
                for each in function.body.walk()
                if not names.isdisjoint(self.source.within(each.head))
            )

    def has_any(self, function: Function, marked: set[Statement]) -> bool:
        everything = self.code.with_lambdas([function])
        return any(not marked.isdisjoint(each.body.walk()) for each in everything)

    def _may_touch_memory(self, statement: Statement) -> bool:
        is_jump = statement.kind in ("break", "continue", "goto", "return")
        return len(statement.head) > is_jump and statement.kind != "if constexpr"

    def _names_declared_with(self, qualifier: str) -> set[str]:
        """Outside functions' bodies and parameters: types, members, globals and results."""
        source, words = self.source, self.source.words
        inner = [
            range(f.parameter_list.start or f.head.stop, f.span.stop) for f in self.code.functions
        ]
        outer = [at for at, word in enumerate(words) if not any(at in span for span in inner)]
        names = {qualifier}
        while True:
            before = len(names)
            for at in (at for at in outer if words[at] in names):
                start = source.statement_start(at)
                is_alias = "using" in words[start:at] and "=" in words[start:at]
                names.update([words[words.index("using", start) + 1]] if is_alias else ())
                if source.opener_around(at) < start and "=" not in words[start:at]:
                    names.update(_names_after(source, at))
            if len(names) == before or qualifier != "volatile":
                return names

    def _in_lockstep(self) -> set[Function]:
        found = {f for f in self.code.functions if self._has_unseen_volatile(f)}
        # A template may be handed a volatile pointer without saying so.
        generic = [f for f in self.code.helpers if not f.words.isdisjoint(("template", "auto"))]
        generic += [f for f in self.code.helpers if not f.is_free]
        while more := {
            helper
            for helper in generic
            if helper not in found
            and any(
                "*" in v.marks or v.is_reference or helper.is_free for v, _ in helper.parameters
            )
            and any(helper.name in caller.words or not helper.name for caller in found)
        }:
            found |= more
        return found

    def _has_unseen_volatile(self, function: Function) -> bool:
        source, words = self.source, self.source.words
        mentions = [
            at
            for at in function.span
            if words[at] in self._volatile and words[at - 1] not in ("asm", "__asm", "__asm__")
        ]
        for variable, kind in statements.declared_in(source, function.body):
            is_plain = {"volatile", "__shared__"} <= set(kind) and variable.marks <= {"["}
            if is_plain and not function.lambdas:
                if not self._is_only_subscripted(variable, function):
                    return True
                mentions = [
                    at
                    for at in mentions
                    if not source.statement_start(variable.at) <= at < variable.at
                ]
        return bool(mentions)

    def _is_only_subscripted(self, variable: statements.Variable, function: Function) -> bool:
        source, words = self.source, self.source.words
        rank = _rank(source, variable.at)
        for use in _uses(source, variable.name, range(variable.at + 1, function.span.stop)):
            before, after = words[use - 1], words[use + len(_element(source, use))]
            takes_address = before == "&" and (
                words[use - 2] == ")" or not ends_operand(words[use - 2])
            )
            binds = before == "=" and words[use - 3] in ("&", "&&")
            callee = words[source.name_before(source.opener_around(use))]
            is_passed = before in ("(", ",") and after in (",", ")")
            by_reference = any(
                helper.name in (callee, "") and "&" in source.within(helper.parameter_list)
                for helper in self.code.helpers
            )
            is_bare = is_passed and (by_reference or not is_name(callee))
            if _rank(source, use) != rank or takes_address or binds or is_bare or after == ".":
                return False
        return True


class _Flow:
    """Follows what one function has read and written in shared memory since its last barrier."""

    def __init__(self, hazards: Hazards, function: Function, outer: dict[str, bool]) -> None:
        self.hazards, self.function, self.source = hazards, function, hazards.source
        self.has_barrier = any(map(_is_barrier, function.words))
        self.is_scalar = {**dict.fromkeys(hazards.shared, False), **outer}  # by shared name
        self.volatile: set[str] = set()
        if not function.is_kernel and (self.has_barrier or function.name in hazards.given_shared):
            self.is_scalar |= {
                v.name: False for v, _ in function.parameters if v.marks & {"*", "["}
            }
        for variable, kind in statements.declared_in(self.source, function.body):
            may_point = "*" in variable.marks or "auto" in kind
            if "__shared__" in kind:
                self.is_scalar[variable.name] = "[" not in variable.marks
                self.volatile.update([variable.name] * ("volatile" in kind))
            elif may_point and self._mentions_shared([*kind, *self.source.within(variable.value)]):
                self.is_scalar[variable.name] = False

    def _mentions_shared(self, words: list[str]) -> bool:
        # `SharedMemory<T>()` is the usual way to get dynamic shared memory in a template.
        return any(word in self.is_scalar or word.startswith("SharedMem") for word in words)

    def follow(self) -> None:
        source = self.source
        for at in self.function.body.span:
            if source.words[at] in self.is_scalar and source.words[at - 1] in ("(", ",", "&"):
                callee = source.words[source.name_before(source.opener_around(at))]
                self.hazards.given_shared.add(callee)
        after = self._visit(self.function.body, _SinceBarrier())
        if not self.function.is_kernel:  # it may be called again
            self._visit(self.function.body, after)
        for inner in self.function.lambdas:
            _Flow(self.hazards, inner, self.is_scalar).follow()

    def _visit(self, statement: Statement, since: _SinceBarrier) -> _SinceBarrier:
        if statement.kind in LOOPS:
            condition, whole = map(self.source.within, (statement.head, statement.span))
            is_spinning = is_spin(self.source, statement)
            if not self.volatile.isdisjoint(whole if is_spinning else condition) or (
                is_spinning and any(word.startswith("atomic") for word in condition)
            ):
                self.hazards.polls.add(statement)
                self.hazards.steps.add(statement)
            for _ in range(2):
                since = self._check(statement, since)
                since = since.merged(self._visit(statement.children[0], since))
            return self._check(statement, since)
        since = self._check(statement, since)
        if statement.kind == "block":
            for child in statement.children:
                since = self._visit(child, since)
            return since
        result = since
        for child in statement.children:
            result = result.merged(self._visit(child, since))
        return result

    def _check(self, statement: Statement, since: _SinceBarrier) -> _SinceBarrier:
        words = self.source.within(statement.head)
        if "__shared__" in words:
            return since
        now = self._accesses(statement.head)
        marks = self.hazards
        if self._clash(now.read, now.written):
            marks.holds.add(statement)
        overwrites = self._clash(now.written, since.read)
        if overwrites and self.has_barrier:
            marks.late_writes.add(statement)
        is_ordered = overwrites or self._clash(now.written, since.written)
        if (
            statement in marks.holds
            or self._clash(now.read, since.written)
            or (is_ordered and not self.has_barrier)
            or any(element[0] in self.volatile for element in now.written)
        ):
            marks.steps.add(statement)
        is_barrier = statement.kind == "simple" and any(map(_is_barrier, words))
        return _SinceBarrier() if is_barrier else since.merged(now)

    def _clash(self, some: frozenset[_Element], others: frozenset[_Element]) -> bool:
        """Whether two threads may be at one address. The same subscripts mean a thread's own."""
        return any(
            a[0] == b[0] and (a != b or a[0] in self.volatile or not any(map(is_name, a[1:])))
            for a in some
            for b in others
        )

    def _accesses(self, span: range) -> _SinceBarrier:
        source = self.source
        read: set[_Element] = set()
        written: set[_Element] = set()
        declarations = {variable.at for variable in statements.declared(source, span)}
        for at in span:
            name = source.words[at]
            if name not in self.is_scalar or source.is_member(at) or at in declarations:
                continue
            element = _element(source, at)
            end = at + len(element)
            if len(element) == 1 and not self.is_scalar[name]:
                continue
            if source.words[at - 1] == "&" and not ends_operand(source.words[at - 2]):
                continue
            while source.words[end] == ".":
                end += 2
            counts = not {"++", "--"}.isdisjoint((source.words[at - 1], source.words[end]))
            (written if counts or source.assignment_end(end) else read).add(element)
        return _SinceBarrier(frozenset(read), frozenset(written))


def _is_barrier(word: str) -> bool:
    return word.startswith("__sync") or word == "sync"


def _returns_shared(source: Source, function: Function) -> bool:
    result = source.words[function.head.start : function.name_at]
    return "__shared__" in function.words and not {"*", "&", "auto"}.isdisjoint(result)


def _names_after(source: Source, qualifier: int) -> Iterator[str]:
    """The names that a declaration gives a qualifier to."""
    words, expecting = source.words, True
    end = source.next_of(qualifier, ";", ")", "{", "}")
    for at in source.outside_templates(range(qualifier + 1, end), names_a_type=True):
        if expecting and is_name(words[at]) and words[at + 1] in ("[", "=", ",", ";", "("):
            expecting = words[at] in ("__attribute__", "alignas")
            yield from [words[at]] * (not expecting)
        expecting |= words[at] == ","


def _uses(source: Source, name: str, span: range) -> list[int]:
    return [at for at in span if source.words[at] == name and not source.is_member(at)]


def _element(source: Source, use: int) -> _Element:
    after = next(at for at in source.same_level(use + 1) if source.words[at] != "[")
    return tuple(source.words[use:after])


def _rank(source: Source, use: int) -> int:
    return len(list(source.same_level(use + 1, use + len(_element(source, use)))))


def held_values(source: Source, function: Function, statement: Statement) -> list[range]:
    """The right sides of a statement's assignments, less those to a thread's own variables."""
    words, span = source.words, statement.head
    known = [*function.parameters, *statements.declared_in(source, function.body)]
    others = {v.name for v, kind in known if v.is_reference or "__shared__" in kind}
    own, declarators = {v.name for v, _ in known} - others, {v.value.start for v, _ in known}
    found = []
    for at in span:
        start = source.assignment_end(at)
        if not start or at in declarators or any(at in inner.span for inner in function.lambdas):
            continue
        value = source.expression_from(start)
        is_own = words[at - 1] in own and words[at - 2] not in (".", "->", "*")
        is_constant = len(value) == 1 and (is_literal(words[start]) or "null" in words[start])
        if not (is_own or is_constant or words[start] == "{"):
            found.append(value)
    return found


def is_spin(source: Source, loop: Statement) -> bool:
    """Whether a loop counts nothing, and so can only be waiting for another thread."""
    words = source.words
    for at in loop.span:
        start = source.assignment_end(at)
        if words[at] in ("++", "--") or (start and words[at] != "="):
            return False
        if start and words[at - 1] in source.within(source.expression_from(start)):
            return False
    return True
