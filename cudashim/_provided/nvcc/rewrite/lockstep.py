"""Make threads that run on fibers keep the timing that hazards.py says they count on."""

from __future__ import annotations

from . import statements
from .functions import Function
from .hazards import Hazards, held_values, is_spin
from .statements import LOOPS, Statement


def rewrite(hazards: Hazards, function: Function) -> None:
    """The calls that go in are in csrc/cudashim/warp.h."""
    source = hazards.source
    for each in hazards.code.with_lambdas([function]):
        for statement in each.body.walk():
            _statement(hazards, each, statement)
        if hazards.has_any(each, hazards.steps) and not each.is_kernel:
            source.append(each.body.span.start, " const ::cudashim::Descent cudashim_descent; ")


def _statement(hazards: Hazards, function: Function, statement: Statement) -> None:
    source, span = hazards.source, statement.span
    if statement in hazards.holds:
        for value in held_values(source, function, statement):
            source.wrap(value, f" ::cudashim::held({value.stop}, ", ")")
    calls = " ::cudashim::let_others_catch_up(); " * (statement in hazards.late_writes)
    calls += f" ::cudashim::step({span.start}); " * (statement in hazards.steps)
    if calls and statement.kind == "simple" and not _is_expression(hazards, statement):
        source.wrap(span, calls)
    elif calls:
        source.wrap(span, "{" + calls, "}")
    if statement.kind in LOOPS and not hazards.steps.isdisjoint(statement.walk()):
        place = "::cudashim::kLastPlace" if is_spin(source, statement) else span.stop - 1
        # Not a wrap, which the body's own would go outside.
        body = statement.children[0].span
        source.append(body.start - 1, f"{{ const ::cudashim::Round cudashim_round{{{place}}}; ")
        source.wrap(range(body.start - 1, body.stop), "", "}")


def _is_expression(hazards: Hazards, statement: Statement) -> bool:
    """If not, braces around it would hide a name. Only the body of an `if` or a loop needs them."""
    source = hazards.source
    is_whole_body = source.words[statement.span.start - 1] in (")", "else", "do")
    return is_whole_body and not statements.declared(source, statement.head)
