"""What a caller is about to do with the result of the method call that it is making."""

from __future__ import annotations

import functools
import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dis import Instruction

_NOT_STEPS = ("EXTENDED_ARG", "KW_NAMES", "PRECALL")


def chained_methods(frame: FrameType | None) -> tuple[str, str] | None:
    """`("cuda", "float")`, if the frame is in the first call of `x.cuda().float()`.

    None unless the first call's arguments are plain names or constants, and the second has none.
    """
    return None if frame is None else _chain_at(frame.f_code, frame.f_lasti)


def _loads_a_method(step: Instruction) -> bool:
    if sys.version_info < (3, 12):
        return step.opname == "LOAD_METHOD"
    return step.opname == "LOAD_ATTR" and bool((step.arg or 0) & 1)


@functools.lru_cache(maxsize=1024)
def _chain_at(code: CodeType, offset: int) -> tuple[str, str] | None:
    import dis

    instructions = list(dis.get_instructions(code))
    current = [step for step in instructions if step.offset <= offset][-1]
    # Python 3.11 may make a call in the PRECALL before it.
    steps = [step for step in instructions if step.opname not in _NOT_STEPS]
    call = next(n for n, step in enumerate(steps) if step.offset >= current.offset)
    first, following = call - 1, steps[call + 1 : call + 3]
    while (
        first > 0 and steps[first].opname.startswith("LOAD_") and not _loads_a_method(steps[first])
    ):
        first -= 1
    if len(following) < 2 or any(
        step.is_jump_target for step in (*steps[first + 1 : call + 1], *following)
    ):
        return None
    are_methods = _loads_a_method(steps[first]) and _loads_a_method(following[0])
    are_calls = steps[call].opname.startswith("CALL") and following[1].opname.startswith("CALL")
    if not (are_methods and are_calls and following[1].arg == 0):
        return None
    return steps[first].argval, following[0].argval
