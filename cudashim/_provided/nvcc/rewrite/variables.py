"""Which of a function's values are the same in every thread, or can be worked out again.

Such a variable needs no copy for each thread, and a branch on one needs no sorting of threads.
Whatever cannot be shown to be so counts as a thread's own, which is slower and as right.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping

from . import statements
from .functions import DeviceCode, Function
from .tokens import ends_operand, is_name

_PURE_CALLS = frozenset(
    """min max abs sizeof alignof static_cast reinterpret_cast const_cast int unsigned long short
    float double bool size_t int64_t int32_t uint32_t size stride __popc __clz __ffs""".split()
)
_READING_METHODS = ("size", "stride", "data")


class Varies(enum.IntEnum):
    NEVER = 0
    WITH_THE_INDEX = 1  # it is a function of threadIdx, and of what never varies
    FREELY = 2


class Analysis:
    def __init__(self, code: DeviceCode) -> None:
        self.source = source = code.source
        self._in_memory = {
            variable.name
            for start, body, _ in code.declarations
            if not {"__device__", "__constant__", "__shared__"}.isdisjoint(source.words[start:body])
            for variable in statements.declared(source, range(start, body))
            if source.words[variable.value.start] != "("
        }
        self._take_references = {"swap", "tie", "ref", "exchange"} | {
            function.name
            for function in code.with_lambdas(code.helpers + code.kernels)
            if any(v.is_reference and "const" not in kind for v, kind in function.parameters)
        }
        self._helpers = {function.name for function in code.helpers}
        self._pure: set[str] = set(_PURE_CALLS)
        impure: set[str] = set()
        for helper in code.helpers:
            (self._pure if helper.is_free and self._is_pure(helper) else impure).add(helper.name)
            self._pure -= impure

    def _is_pure(self, helper: Function) -> bool:
        takes_values = not any(variable.marks for variable, _ in helper.parameters)
        is_local = helper.words.isdisjoint(("static", "__shared__", "asm", "__asm__"))
        variation = self.variation(helper.body.span, {}, may_assign=True)
        return takes_values and is_local and variation is Varies.NEVER

    def variation(
        self, span: range, known: Mapping[str, Varies], may_assign: bool = False
    ) -> Varies:
        """How the value of an expression differs between threads, or from one time to the next."""
        source, words, result = self.source, self.source.words, Varies.NEVER
        for at in span:
            word = words[at]
            assigns = source.assignment_end(at) or word in ("++", "--")
            if word in ("[", "->") or (assigns and not may_assign) or self._dereferences(at, known):
                return Varies.FREELY
            if word == "(" and self._is_impure_call(at):
                return Varies.FREELY
            if word == "threadIdx":
                result = max(result, Varies.WITH_THE_INDEX)
            elif word in known and not source.is_member(at):
                result = max(result, known[word])
            elif word in self._in_memory:
                return Varies.FREELY
        return result

    def _dereferences(self, at: int, known: Mapping[str, Varies]) -> bool:
        source, words = self.source, self.source.words
        if words[at] != "*" or words[at + 1] in (")", ">"):  # those are in a pointer's type
            return False
        if words[at - 1] != ")":
            return not ends_operand(words[at - 1])
        opener = source.partner[at - 1]  # it may be a cast's
        is_type = all(
            (is_name(word) and word not in known) or word in ("::", "<", ">", "*")
            for word in words[opener + 1 : at - 1]
        )
        return is_type and not is_name(words[opener - 1])

    def _is_impure_call(self, opener: int) -> bool:
        name = self.source.words[self.source.name_before(opener)]
        return is_name(name) and name not in self._pure

    def is_changed(self, name: str, span: range, subscripts_memory: bool = True) -> bool:
        """Whether anything in `span` may give a variable a new value."""
        source = self.source
        uses = (at for at in span if source.words[at] == name and not source.is_member(at))
        return any(self._changes(at, subscripts_memory) for at in uses)

    def _changes(self, use: int, subscripts_memory: bool) -> bool:
        source, words = self.source, self.source.words
        before, after = use - 1, use + 1
        if words[after] in ("[", "->"):
            return not subscripts_memory
        while True:
            if words[after] in (".", "["):
                after = source.partner.get(after, after + 1) + 1
            elif (words[before], words[after]) == ("(", ")") and not self._callee(before):
                before, after = before - 1, after + 1
            else:
                break
        if words[after] == "(":
            return words[after - 2] == "." and words[after - 1] not in _READING_METHODS
        if "++" in (words[before], words[after]) or "--" in (words[before], words[after]):
            return True
        if source.assignment_end(after):
            return words[before] != "*"
        if words[before] == "&":
            return words[before - 1] == ")" or not ends_operand(words[before - 1])
        if words[before] in ("=", ":"):
            return words[before - 2] in ("&", "&&")
        if words[before] not in ("(", ",") or words[after] not in (",", ")"):
            return False
        callee = self._callee(source.opener_around(before + 1))
        is_known = callee in self._helpers or callee in self._pure or callee.startswith("__")
        return callee in self._take_references or ("" in self._take_references and not is_known)

    def _callee(self, opener: int) -> str:
        name = self.source.words[self.source.name_before(opener)]
        return name if is_name(name) else ""
