"""What a caller is about to do with the result of the call that it is making."""

from __future__ import annotations

import functools
from types import CodeType, FrameType

_CALLS = ("CALL", "CALL_METHOD")
_LOADS = ("LOAD_METHOD", "LOAD_ATTR")


def method_called_on_result(frame: FrameType | None) -> str | None:
    """`"float"`, if the frame is in the first call of `x.cuda().float()`. It takes no arguments."""
    return None if frame is None else _method_after(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=1024)
def _method_after(code: CodeType, offset: int) -> str | None:
    import dis

    # Python 3.11 makes a call in either of two instructions, of which PRECALL is the first.
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    current = max(n for n, step in enumerate(steps) if step.offset <= offset)
    current += steps[current].opname == "PRECALL"
    following = [step for step in steps[current + 1 : current + 4] if step.opname != "PRECALL"]
    if len(following) < 2 or not steps[current].opname.startswith("CALL"):
        return None
    load, call = following[:2]
    is_bare_call = load.opname in _LOADS and call.opname in _CALLS and call.arg == 0
    return str(load.argval) if is_bare_call else None
