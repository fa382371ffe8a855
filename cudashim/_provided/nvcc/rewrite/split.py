"""Split a kernel into loops over its block's threads, wherever one thread may wait for another.

    sum += __shfl_down_sync(~0u, sum, 16);      for each thread t: offers[t] = sum[t];
    if (lane == 0) partial[warp] = sum;    ->   for each thread t: sum[t] += offers[t + 16]; if ...
    __syncthreads();

The method is MCUDA's and POCL's, with a set of threads for each branch or loop that they may
disagree on. csrc/cudashim/split.h is the other half. What cannot be split, or does not compile once
it is, runs on fibers.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field, replace

from . import statements
from .functions import Function
from .hazards import Hazards, held_values, is_spin
from .statements import LOOPS, Statement, Variable
from .variables import Analysis, Varies

DEFERRED = "cudashim_deferred_"  # before the name of a helper's split version
_SHUFFLE = re.compile(r"__(shfl(?:_up|_down|_xor)?)(_sync)?")
_TORCHS_SHUFFLE = re.compile(r"WARP_(SHFL(?:_UP|_DOWN|_XOR)?)")  # ATen/cuda/DeviceUtils.cuh
_BARRIERS = ("__syncthreads", "__syncwarp")
_THREAD = "int cudashim_t, uint3 threadIdx"
_RETURN = 1  # as the target of a jump. A loop's targets are numbered after it.
# A declaration with one of these belongs to the block, and runs no code.
_FOR_THE_BLOCK = frozenset("constexpr static __shared__ typedef using static_assert enum".split())


class Unsplittable(Exception):
    """The function has to run on fibers."""


@dataclass
class _Scope:
    threads: str  # the C++ name of the set of threads that are in it
    varies: dict[str, Varies] = field(default_factory=dict)
    bindings: dict[str, str] = field(default_factory=dict)  # what brings a name into a stretch
    loop: int = 0  # the target of `break`. That of `continue` is one more.

    def inner(self, threads: str = "") -> _Scope:
        copies = {"varies": dict(self.varies), "bindings": dict(self.bindings)}
        return replace(self, threads=threads or self.threads, **copies)  # type: ignore[arg-type]


@dataclass
class _Stretch:
    """Code that each thread runs from end to end with no wait."""

    code: list[str] = field(default_factory=list)
    declarations: list[str] = field(default_factory=list)
    stored: dict[str, str] = field(default_factory=dict)  # bindings for the stretches after it
    open_braces: int = 0
    has_jumps: bool = False


class Splitter:
    """Writes the split body of one function. `calls` gets the helpers that it needs split too."""

    def __init__(
        self, hazards: Hazards, analysis: Analysis, function: Function, waiting: set[str]
    ) -> None:
        self.hazards, self.analysis, self.function = hazards, analysis, function
        self.source, self.words = hazards.source, hazards.source.words
        self.waiting = waiting  # the names of all that may wait, built in or the program's
        self.calls: set[str] = set()
        self._numbers = itertools.count(2, 2)
        self._has_jumps = False
        self._out: list[str] = []
        self._stretch = _Stretch()

    def has_sweep(self) -> bool:
        return any(self._sweep_parts(each) for each in self.function.body.walk())

    def kernel(self) -> str:
        scope = _Scope("cudashim_all")
        self._out.append("::cudashim::Threads& cudashim_all = cudashim_block.all;")
        scope.varies = {variable.name: Varies.NEVER for variable, _ in self.function.parameters}
        for variable, kind in self.function.parameters:
            is_constant = "const" in kind and "*" not in variable.marks
            if not is_constant and self.analysis.is_changed(variable.name, self.function.body.span):
                storage = self._store(scope, variable.name)
                self._stretch.stored[variable.name] = _binding(variable.name, storage)
                scope.varies[variable.name] = Varies.FREELY
        self._flush(scope)
        return self._body(scope)

    def helper(self) -> str:
        scope = _Scope("cudashim_all")
        self._out.append("::cudashim::Threads cudashim_all = cudashim_callers;")
        for number, (variable, _) in enumerate(self.function.parameters):
            argument = f"::std::get<{number}>(cudashim_calls[cudashim_t].arguments)"
            scope.bindings[variable.name] = f"cudashim_type{number}& {variable.name} = {argument};"
            scope.varies[variable.name] = Varies.FREELY
        return self._body(scope)

    def _body(self, scope: _Scope) -> str:
        function = self.function
        if not function.words.isdisjoint(("goto", "struct")) or any(
            self._must_split(inner.body) for inner in function.lambdas
        ):
            raise Unsplittable
        self._block(function.body, scope)
        jumps = "::cudashim::Jumps cudashim_jumps(cudashim_block.size);" * self._has_jumps
        return "\n".join([jumps, *self._out])

    # What has to be split

    def _waits(self, span: range) -> list[int]:
        return [at for at in span if self.words[at] in self.waiting]

    def _is_timed(self, statement: Statement) -> bool:
        return statement in self.hazards.steps or statement in self.hazards.late_writes

    def _must_split(self, statement: Statement) -> bool:
        return bool(self._waits(statement.span)) or any(map(self._is_timed, statement.walk()))

    def _splits(self, statement: Statement) -> bool:
        if self._must_split(statement):
            return True
        is_opaque = any(each.kind in ("switch", "while", "do") for each in statement.walk())
        return not is_opaque and any(self._sweep_parts(each) for each in statement.walk())

    def _sweep_parts(self, loop: Statement) -> tuple[Variable, range, range, range] | None:
        """Of `for (int i = start; i < bound; i += step)`, where threads stride over an array."""
        source = self.source
        clauses = statements.clauses(source, loop.head) if loop.kind == "for" else []
        if len(clauses) != 3 or len(counters := statements.declared(source, clauses[0])) != 1:
            return None
        counter, body = counters[0], loop.children[0]
        bound, step = clauses[1][2:], clauses[2][2:]
        operators = {self.words[at] for at in source.same_level(bound.start, bound.stop)}
        is_canonical = (
            self.words[counter.value.start] == "="
            and source.reads(clauses[1].start, f"{counter.name} <")
            and source.reads(clauses[2].start, f"{counter.name} +=")
            and operators.isdisjoint("&& || & | ^ ? , == != < > <= >=".split())
            and len(source.parts(step)) == 1
            and not (len(step) == 1 and self.words[step.start] in ("1", "2", "4", "8"))
            and not counter.marks
        )
        if not is_canonical or self._must_split(loop):
            return None
        leaves = any(jump.kind != "continue" for jump in statements.escaping_jumps(body))
        if leaves or self.analysis.is_changed(counter.name, body.span):
            return None
        return counter, clauses[0], bound, step

    # Stretches

    def _name(self, stem: str) -> str:
        return f"cudashim_{stem}{next(self._numbers)}"

    def _lambda(self, scope: _Scope, code: str, more_parameters: str = "") -> str:
        """Code for one thread, behind the bindings of the variables that it names."""
        wanted = set(re.findall(r"\w+", code))
        bindings: list[str] = []
        for name, binding in reversed(scope.bindings.items()):
            if name in wanted and binding not in bindings:
                bindings.insert(0, binding)
                wanted.update(re.findall(r"\w+", binding))
        return f"[&]({_THREAD}{more_parameters}) {{ {' '.join(bindings)} {{ {code} }} }}"

    def _flush(self, scope: _Scope) -> None:
        stretch, self._stretch = self._stretch, _Stretch()
        if stretch.code:
            code = self._lambda(scope, " ".join(stretch.code) + "}" * stretch.open_braces)
            self._out.append(f"cudashim_block.each({scope.threads}, {code});")
        if stretch.has_jumps:
            self._out.append(f"cudashim_jumps.drop_from({scope.threads});")
        scope.bindings.update(stretch.stored)

    def _store(self, scope: _Scope, value: str, type_of: str = "") -> str:
        """Give each thread a copy of a value. Returns the name of where they are."""
        storage = self._name("values")
        kind = type_of or f"::std::decay_t<decltype(({value}))>"
        probe = " ".join([*self._stretch.declarations, f"return ::cudashim::TypeOf<{kind}>();"])
        self._out.append(
            f"const auto {storage}_probe = {self._lambda(scope, probe)}; "
            f"::cudashim::PerThreadLike<decltype({storage}_probe)> {storage}(cudashim_block.size);"
        )
        self._stretch.code.append(f"{storage}.put(cudashim_t, {value});")
        return storage

    def _copy(self, span: range, replaced: dict[range, str] | None = None) -> str:
        return self.source.copy(span, replaced)

    # Statements

    def _block(self, block: Statement, outer: _Scope, threads: str = "") -> None:
        scope, children = outer.inner(threads), block.as_list()
        self._out.append("{")
        for number, statement in enumerate(children):
            rest = range(statement.span.stop, block.span.stop)
            if statement.kind == "simple" and self._declares_for_all(statement.head, rest, scope):
                continue
            if not self._splits(statement):
                later = next(filter(self._splits, children[number + 1 :]), None)
                self._add(
                    statement,
                    scope,
                    {},
                    rest[later.span.start - rest.start :] if later else rest[:0],
                )
            elif statement.kind in ("simple", "return"):
                self._with_waits(statement, scope, rest)
            else:
                self._flush(scope)
                self._compound(statement, scope)
                if statements.escaping_jumps(statement) and rest[:-1]:
                    self._out.append(f"cudashim_jumps.drop_from({scope.threads});")
        self._flush(scope)
        self._out.append("}")

    def _introduce(self, variables: list[Variable], scope: _Scope, varies: Varies) -> None:
        if any(variable.name in scope.varies for variable in variables):
            raise Unsplittable  # bindings go by name, so one may not hide another
        scope.varies.update({variable.name: varies for variable in variables})

    def _variation(self, span: range, uses: range, scope: _Scope) -> Varies:
        """Of the variables that `span` declares, while the code in `uses` runs."""
        variables = statements.declared(self.source, span)
        known, result = dict(scope.varies), Varies.NEVER if variables else Varies.FREELY
        for variable in variables:
            is_pointer = "*" in variable.marks
            is_constant = not is_pointer and "const" in self.words[span.start : variables[0].at]
            if variable.marks - {"*"} or self.words[variable.value.start] != "=":
                return Varies.FREELY
            if not is_constant and self.analysis.is_changed(variable.name, uses, is_pointer):
                return Varies.FREELY
            known[variable.name] = self.analysis.variation(variable.value[1:], known)
            result = max(result, known[variable.name])
        return result

    def _declares_for_all(self, span: range, rest: range, scope: _Scope) -> bool:
        """Deals with a declaration that needs no storage for each thread, if this is one."""
        variables = statements.declared(self.source, span)
        kind = set(self.words[span.start : variables[0].at if variables else span.start + 1])
        text = self._copy(range(span.start, span.stop + 1))  # with its semicolon
        if not kind.isdisjoint(_FOR_THE_BLOCK):
            self._introduce(
                variables, scope, Varies.NEVER if "constexpr" in kind else Varies.FREELY
            )
            self._out.append(text)
            return True
        varies = self._variation(span, rest, scope)
        if varies is not Varies.FREELY:
            self._introduce(variables, scope, varies)
        if varies is Varies.NEVER:
            self._out.append(text)
        elif varies is Varies.WITH_THE_INDEX:
            scope.bindings.update({variable.name: text for variable in variables})
        return varies is not Varies.FREELY

    def _add(
        self, statement: Statement, scope: _Scope, replaced: dict[range, str], later: range
    ) -> None:
        """Put a statement in the present stretch. `later` is the code after that stretch."""
        stretch = self._stretch
        for jump in statements.escaping_jumps(statement):
            replaced[jump.span] = self._jump(jump, scope, replaced)
        stretch.code.append(text := self._copy(statement.span, replaced))
        variables = statements.declared(self.source, statement.head) * (statement.kind == "simple")
        self._introduce(variables, scope, Varies.FREELY)
        stretch.declarations += [text] * bool(variables)
        for variable in variables:
            if later and self._outlives_stretch(variable, later):
                if variable.is_reference or self._is_pointed_at(variable, statement.span):
                    raise Unsplittable
                storage = self._store(scope, variable.name, f"decltype({variable.name})")
                stretch.stored[variable.name] = _binding(variable.name, storage)
                stretch.code.append("{" + stretch.stored[variable.name])
                stretch.open_braces += 1

    def _outlives_stretch(self, variable: Variable, later: range) -> bool:
        rest = range(variable.at, later.start)
        return variable.name in self.source.within(later) or self._is_pointed_at(variable, rest)

    def _is_pointed_at(self, variable: Variable, span: range) -> bool:
        uses = [at for at in span if self.words[at] == variable.name and at != variable.at]
        return any("[" in variable.marks or self.words[at - 1] == "&" for at in uses)

    def _jump(self, jump: Statement, scope: _Scope, replaced: dict[range, str]) -> str:
        value = self._copy(jump.head[1:], replaced)
        if value and "void" not in self.words[self.function.name_at - 1]:
            value = f"cudashim_result cudashim_value = {value}; "
            value += "cudashim_results.put(cudashim_t, cudashim_value)"
        if jump is self.function.body.children[-1]:
            return f"{{ {value}; }}"
        self._has_jumps = self._stretch.has_jumps = True
        target = {"return": _RETURN, "break": scope.loop, "continue": scope.loop + 1}[jump.kind]
        return f"{{ {value}; cudashim_jumps.leave(cudashim_t, {target}); return; }}"

    def _with_waits(self, statement: Statement, scope: _Scope, rest: range) -> None:
        self._flush(scope)
        head = statement.head
        if self.words[head.start] in _BARRIERS and self.source.partner[head.start + 1] == head[-1]:
            return
        replaced = self._run_waits(head, scope)
        holds = statement in self.hazards.holds
        for value in held_values(self.source, self.function, statement) if holds else ():
            level = list(self.source.same_level(head.start, value.start + 1))
            is_conditional = not {"?", "&&", "||", ","}.isdisjoint(
                self.words[at] for at in level[:-1]
            )
            if value.stop != head.stop or value.start not in level or is_conditional:
                raise Unsplittable
            replaced[value] = self._store(scope, self._copy(value, replaced)) + "[cudashim_t]"
            self._flush(scope)
        self._add(statement, scope, replaced, rest)

    def _run_waits(self, span: range, scope: _Scope) -> dict[range, str]:
        """Make an expression's calls that wait, for all threads. Returns what takes their place."""
        source = self.source
        replaced: dict[range, str] = {}
        calls = []
        for name in self._waits(span):
            opener = (source.template_end(name + 1) or name) + 1
            start = source.operand_start(name)
            before = self.words[span.start : start]
            is_conditional = not {"?", "&&", "||", "{", "sizeof", "decltype"}.isdisjoint(before)
            is_later_part = name not in source.parts(span, names_a_type=True)[0]
            if (
                self.words[opener] != "("
                or is_conditional
                or is_later_part
                or self.words[name - 1] in (".", "->")
            ):
                raise Unsplittable
            calls.append((name, opener, range(start, source.partner[opener] + 1)))
        for name, opener, call in sorted(calls, key=lambda each: each[2].stop):
            arguments = [self._copy(part, replaced) for part in source.parts(source.inside(opener))]
            if shuffle := _SHUFFLE.fullmatch(self.words[name]):
                replaced[call] = self._shuffle(shuffle[1], arguments[bool(shuffle[2]) :], scope)
            elif (shuffle := _TORCHS_SHUFFLE.fullmatch(self.words[name])) and self._is_torchs(name):
                replaced[call] = self._shuffle(shuffle[1].lower(), arguments[:3], scope)
            else:
                callee = self._copy(
                    range(call.start, opener), {range(name, name + 1): DEFERRED + self.words[name]}
                )
                replaced[call] = self._call(f"{callee}({', '.join(arguments)})", scope)
                self.calls.add(self.words[name])
        return replaced

    def _is_torchs(self, name: int) -> bool:
        overloads = (each for each in self.hazards.code.helpers if each.name == self.words[name])
        return all("/ATen/cuda/" in self.source.place(each.name_at) for each in overloads)

    def _shuffle(self, kind: str, arguments: list[str], scope: _Scope) -> str:
        offers = self._store(scope, arguments[0])
        self._out.append(f"cudashim_block.blank({offers}, {scope.threads});")
        self._flush(scope)
        return f" ::cudashim::{kind}_among({offers}, cudashim_t, {', '.join(arguments[1:])})"

    def _call(self, call: str, scope: _Scope) -> str:
        calls = self._store(scope, call)
        self._flush(scope)
        self._out.append(
            f"::cudashim::ResultsOf<decltype({calls})> {calls}_results(cudashim_block.size); "
            f"::cudashim::run_deferred(cudashim_block, {scope.threads}, {calls}, {calls}_results);"
        )
        return f" {calls}_results[cudashim_t]"

    # Branches and loops

    def _compound(self, statement: Statement, scope: _Scope) -> None:
        if statement.kind == "block":
            self._block(statement, scope)
        elif statement.kind.startswith("if"):
            self._branch(statement, scope)
        elif statement.kind not in LOOPS or self._waits(statement.head):
            raise Unsplittable
        elif self._must_split(statement) or not self._sweep_parts(statement):
            self._loop(statement, scope.inner())
        else:
            self._sweep(statement, scope)

    def _narrow(self, threads: str, condition: str, scope: _Scope, others: str = "nullptr") -> str:
        test = self._lambda(scope, f"return bool({condition});")
        return f"cudashim_block.narrow({threads}, {test}, {others})"

    def _branch(self, branch: Statement, scope: _Scope) -> None:
        if ";" in self.source.within(branch.head):
            raise Unsplittable
        if (
            branch.kind != "if"
            or self.analysis.variation(branch.head, scope.varies) is Varies.NEVER
        ):
            keywords = (f"{branch.kind} ({self._copy(branch.head)})", "else")
            for keyword, child in zip(keywords, branch.children, strict=False):
                self._out.append(keyword)
                self._block(child, scope)
            return
        if sum(bool(self._waits(child.span)) for child in branch.children) > 1:
            raise Unsplittable  # the threads on one side may be waiting for those on the other
        condition = self._copy(branch.head, self._run_waits(branch.head, scope))
        sides = [self._name("threads") for _ in branch.children]
        self._out.append(
            f"{{ ::cudashim::Threads {', '.join(sides)}; {sides[0]} = {scope.threads};"
        )
        others = f"&{sides[1]}" if sides[1:] else "nullptr"
        self._out.append(self._narrow(sides[0], condition, scope, others) + ";")
        # The side that does not wait would have gone ahead, and may have written what is read.
        pairs = zip(sides, branch.children, strict=True)
        for threads, child in sorted(pairs, key=lambda pair: bool(self._waits(pair[1].span))):
            self._out.append(f"if ({threads})")
            self._block(child, scope, threads)
        self._out.append("}")

    def _loop(self, loop: Statement, scope: _Scope) -> None:
        source, body, outer = self.source, loop.children[0], scope.threads
        clauses = statements.clauses(source, loop.head)
        start, condition, step = clauses if len(clauses) == 3 else (range(0), loop.head, range(0))
        if (
            (loop.kind == "for" and len(clauses) != 3)
            or is_spin(source, loop)
            or loop in self.hazards.polls
        ):
            raise Unsplittable
        self._out.append("{")
        is_uniform = self._counts_uniformly(loop, start, step, scope)
        if is_uniform:
            self._introduce(statements.declared(source, start), scope, Varies.NEVER)
            self._out.append(self._copy(start) + ";")
        elif start:
            self._add(
                Statement("simple", range(start.start, start.stop + 1), [], start),
                scope,
                {},
                range(start.stop, loop.span.stop),
            )
            self._flush(scope)
        scope.loop, scope.threads = next(self._numbers), self._name("threads")
        threads, test = scope.threads, self._copy(condition) or "true"
        if self.analysis.variation(condition, scope.varies) is Varies.NEVER:
            test = f"{threads} && ({test})"
        else:
            test = self._narrow(threads, test, scope)
        self._out.append(f"::cudashim::Threads {threads} = {outer};")
        self._out.append("do {" if loop.kind == "do" else f"while ({test}) {{")
        kinds = {jump.kind for jump in statements.escaping_jumps(body)}
        if kinds:
            self._out.append(f"::cudashim::Threads {threads}_round = {threads};")
        self._block(body, scope, threads + "_round" * bool(kinds))
        if kinds:
            self._out.append(f"cudashim_jumps.land({threads}, {scope.loop + 1});")
            self._out.append(f"cudashim_jumps.drop_from({threads});")
        (self._out if is_uniform else self._stretch.code).extend(
            [self._copy(step) + ";"] * bool(step)
        )
        self._flush(scope)
        self._out.append(f"}} while ({test});" if loop.kind == "do" else "}")
        if "break" in kinds:
            self._out.append(f"cudashim_jumps.land({outer}, {scope.loop});")
        self._out.append("}")

    def _counts_uniformly(self, loop: Statement, start: range, step: range, scope: _Scope) -> bool:
        """Whether a loop's own variables have the same values in all threads that are in it."""
        names = [variable.name for variable in statements.declared(self.source, start)]
        known = scope.varies | dict.fromkeys(names, Varies.NEVER)
        others = {self.words[at] for at in step if self.words[at] not in names}
        return (
            self._variation(start, loop.children[0].span, scope) is Varies.NEVER
            and self.analysis.variation(step, known, may_assign=True) is Varies.NEVER
            and not any(self.analysis.is_changed(name, step) for name in others & known.keys())
            and not any(
                self.analysis.is_changed(name, range(start.stop, step.start)) for name in names
            )
        )

    def _sweep(self, loop: Statement, scope: _Scope) -> None:
        parts = self._sweep_parts(loop)
        assert parts is not None
        counter, start, bound, step = parts
        known = scope.varies | {counter.name: Varies.FREELY}
        begins = self.analysis.variation(counter.value[1:], known)
        strides = max(self.analysis.variation(span, known) for span in (bound, step))
        is_real = not {"float", "double"}.isdisjoint(self.words[start.start : counter.at])
        if (
            begins is Varies.NEVER
            or strides is not Varies.NEVER
            or is_real
            or counter.name in scope.varies
        ):
            self._stretch.code.append(self._copy(loop.span))
            self._flush(scope)
            return
        body = loop.children[0]
        skips = {jump.span: "return;" for jump in statements.escaping_jumps(body)}
        first = self._lambda(scope, f"{self._copy(start)}; return {counter.name};")
        name = self._name("start")
        parameter = f", ::std::invoke_result_t<decltype({name}), int, uint3> {counter.name}"
        self._out.append(
            f"const auto {name} = {first}; cudashim_block.sweep({scope.threads}, {name}, "
            f"{self._copy(bound)}, {self._copy(step)}, "
            f"{self._lambda(scope, self._copy(body.span, skips), parameter)});"
        )


def _binding(name: str, storage: str) -> str:
    return f"auto& {name} = {storage}[cudashim_t];"
