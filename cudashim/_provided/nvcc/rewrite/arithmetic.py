"""Send device code's shifts, and its casts from float to integer, to csrc/cudashim/arithmetic.h.

A cast that is written out is found by its spelling. One that is not can be in any argument or
assignment, so the compiler is asked where they are: see `converts_silently`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from .functions import DeviceCode, Function
from .tokens import Source, is_literal, is_name

_NUMBERED = "<token>"
_WARNING = re.compile(r"(?m)^(.*):(\d+):\d+: warning: (.*)\[-Wfloat(?:-\w+)?-conversion\]$")
_INTEGERS = frozenset("int long short char unsigned signed uint uchar ushort ulong".split())
_REALS = ("float", "double", "half", "__half")
_PREFIXES = frozenset("+ - ! ~ * & ++ --".split())


class _Casts:
    def __init__(self, code: DeviceCode) -> None:
        self.source = source = code.source
        words = source.words
        self.types = {*_INTEGERS, *(word for word in set(words) if word.endswith("_t"))}
        self.types.update(words[at + 1] for at in source.find("typename", "class", "using"))
        self.types.update(words[source.next_of(at, ";") - 1] for at in source.find("typedef"))
        self.types = set(filter(is_name, self.types)) - {helper.name for helper in code.helpers}
        self._here = self.types

    def rewrite(self, function: Function) -> None:
        source, words = self.source, self.source.words
        self._here = self.types - _variables(source, function.span)
        for at in function.body.span:
            if words[at] != "(" or not source.output[at]:  # such as in inline PTX
                continue
            inside, target = source.inside(at), self._type_before(at)
            if target and len(source.parts(inside)) == 1:
                self._wrap(target, inside)
            elif self._is_cast(at) and self._may_be_integer(inside):
                self._wrap(inside, range(inside.stop + 1, self._operand_end(inside.stop + 1)))

    def _wrap(self, target: range, operand: range) -> None:
        words = self.source.words
        if words[operand.start] != "{" and not (len(operand) == 1 and words[operand[0]].isdigit()):
            spelled = " ".join(self.source.within(target))
            self.source.wrap(operand, f" ::cudashim::cast_operand<{spelled}>((", "))")

    def _may_be_integer(self, target: range) -> bool:
        spelled = [self.source.words[at] for at in self.source.outside_templates(target, True)]
        is_plain = all(is_name(word) or word in ("::", "<") for word in spelled)
        return bool(spelled) and is_plain and spelled[-1] not in (*_REALS, "void", "bool")

    def _type_before(self, opener: int) -> range | None:
        """The type in `static_cast<type>(` or `type(`."""
        source, words = self.source, self.source.words
        name = source.name_before(opener)
        if words[name] == "static_cast":
            target = range(name + 2, opener - 1)
            return target if self._may_be_integer(target) else None
        if words[opener - 1] not in self._here:
            return None
        start, after = source.operand_start(opener - 1), words[source.partner[opener] + 1]
        start -= words[start - 1] == "typename"
        # Not `int (*rows)[4]`, nor the function type in `function<int(float)>`.
        declares = after in ("[", "(", "{") or (words[start - 1], after) == ("<", ">")
        is_call = not {".", "->"}.isdisjoint(words[start:opener])
        if declares or is_call or is_name(words[start - 1]) or words[start - 1] in (";", "}"):
            return None
        return range(start, opener)

    def _is_cast(self, opener: int) -> bool:
        source, words = self.source, self.source.words
        closer = source.partner[opener]
        before, after = words[source.name_before(opener)], words[closer + 1]
        if is_name(before) or before in ("if", "for", "while", "switch", "constexpr", "]"):
            return False
        if before == "new" or source.reads(opener - 3, "operator ( )"):
            return False
        if is_name(after) or is_literal(after) or after in ("::", "!", "~"):
            return True
        last = words[closer - 1]
        names_a_type = last in self._here or last in (*_REALS, "*")
        return names_a_type and (after == "(" or after in _PREFIXES)

    def _operand_end(self, at: int) -> int:
        """Where a unary expression that starts here stops."""
        source, words = self.source, self.source.words
        while words[at] in _PREFIXES or (words[at] == "(" and self._is_cast(at)):
            at = source.partner.get(at, at) + 1
        at += words[at] in ("::", "typename")
        at = source.partner.get(at, at) + 1
        while True:
            if words[at] in ("(", "[", "{"):
                at = source.partner[at] + 1
            elif words[at] in (".", "->", "::"):
                at += 2 + (words[at + 1] == "template")
            elif words[at] in ("++", "--"):
                at += 1
            elif closer := source.template_end(at):
                at = closer + 1
            else:
                return at


def _variables(source: Source, span: range) -> set[str]:
    """Names that a function declares, roughly: `T` is a type in one and a length in another."""
    words = source.words
    return {
        words[at]
        for at in span
        if words[at + 1] in (",", ")", "=", ";", ">")
        and is_name(words[at - 1])
        and words[at - 1] not in ("typename", "class", "using", "const", "volatile", "typedef")
        and words[at] not in _INTEGERS
    }


def _closes_templates(source: Source, at: int, variables: set[str]) -> bool:
    """Whether a `>>` is the end of `a<b<c>>`, and no shift."""
    openers = source.template_start(at), source.template_start(at + 1)
    return all(opener and source.words[opener - 1] not in variables for opener in openers)


def _shifts(source: Source, function: Function) -> None:
    words, variables = source.words, _variables(source, function.span)
    for at in function.body.span:
        sign = words[at]
        if sign not in ("<", ">") or words[at + 1][:1] != sign or not source.is_joined(at + 1):
            continue
        is_small = words[at + 2].isdigit() and int(words[at + 2]) < 32
        if is_small and words[at + 3] in (")", "]", ",", ";", "&", "|", "^"):
            continue
        if not source.output[at]:
            continue
        if words[at - 1] in ("operator", ".") or words[at + 2] == ".":  # the last are folds
            continue
        if sign == ">" and _closes_templates(source, at, variables):
            continue
        is_update = words[at + 1] != sign
        source.append(at + 1, f" ::cudashim::gpu {'=' if is_update else 2 * sign} ")


def _converted_expression(source: Source, at: int) -> range:
    """The argument, initialiser or right side that a token of the compiler's choosing is in."""
    words = source.words
    at = min(at, source.partner.get(at, at))
    start = source.opener_around(at) + 1
    for each in source.outside_templates(range(start, at + 1)):
        ends_head = words[each] == "(" and words[each - 1] in ("if", "for", "while", "constexpr")
        is_block = words[each] == "{" and words[each - 1] in (")", ";", "{", "}", "else", ":")
        if (ends_head or is_block) and each < at:
            start = source.partner[each] + 1
        elif words[each] in (",", ";", "return", "else"):
            start = each + 1
        else:
            start = source.assignment_end(each) or start
    return source.expression_from(start)


def _to_integers(warnings: str) -> list[tuple[str, int]]:
    found = _WARNING.findall(warnings)
    return [(path, int(line)) for path, line, message in found if not _goes_to_a_real(message)]


def converts_silently(code: DeviceCode, warnings: str) -> bool:
    """Whether -Wfloat-conversion has found device code that makes an integer of a float.

    Its lines and columns do not name tokens. To learn those, compile `numbered` for `conversions`.
    """
    places = _to_integers(warnings)
    for function in code.functions if places else ():
        path, first = code.source.file_and_line(function.head.start)
        last = code.source.file_and_line(function.span[-1])[1]
        if any(each == path and first <= line <= last for each, line in places):
            return True
    return any(path.startswith("<split") for path, _ in places)


def numbered(code: DeviceCode) -> str:
    return code.source.numbered(_NUMBERED, (function.body.span for function in code.functions))


def conversions(warnings: str) -> set[int]:
    return {line for path, line in _to_integers(warnings) if path == _NUMBERED}


def _goes_to_a_real(message: str) -> bool:
    target = message.partition("' to '")[2].partition(" to ")[0] or message.partition(" to '")[2]
    return re.search(r"\b(float|double|bool)'", target.partition("change")[0]) is not None


def _converted(source: Source, tokens: set[int]) -> Iterator[range]:
    for at in tokens:
        span = _converted_expression(source, at)
        if source.words[span.start - 1] in ("+=", "-=", "*=", "/="):
            source.output[span.start - 1] = f"{source.words[span.start - 1]} ::cudashim::gpu = "
        elif span and source.words[span.start] != "{":
            yield span


def rewrite(code: DeviceCode, converted: set[int]) -> None:
    source, casts = code.source, _Casts(code)
    for function in code.functions:
        casts.rewrite(function)
        _shifts(source, function)
    for span in set(_converted(source, converted)):
        source.wrap(span, " ::cudashim::converted(", ")")
