"""What each CUDA call costs the user: a row in the report, a warning, or an error."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from . import state, views
from .errors import CudaShimWarning, StrictError, UnsupportedError
from .folders import package_folders

if TYPE_CHECKING:
    from .registry import Patch, Support

PROVIDED = "provided "  # with a name and a version, the call in a stand-in's row
rows: dict[tuple[str, str], dict[str, Any]] = {}  # (call, reason): a row of the report
on_new_row: Callable[[], None] | None = None
_warned: set[str] = set()
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__) + os.sep, "<frozen")


def forget() -> None:
    rows.clear()
    _warned.clear()


def is_programs_own(frame: FrameType | None) -> bool:
    """Whether a frame runs the user's code, not an installed library's or Python's."""
    if frame is None or views.is_always_native(views.module_of(frame.f_globals)):
        return False
    return not is_library_file(frame.f_code.co_filename)


def is_library_file(path: str) -> bool:
    return path.startswith(package_folders() + _LIBRARY_FOLDERS)


def user_frame() -> FrameType | None:
    """The nearest frame of the user's own code, or failing that of a library's."""
    library = None
    frame = views.outside_caller()
    while frame is not None and not is_programs_own(frame):
        if library is None and frame.f_code.co_filename.startswith(package_folders()):
            if not views.is_always_native(views.module_of(frame.f_globals)):
                library = frame
        frame = frame.f_back
    return frame or library


def warn_once(message: str, key: str | None = None) -> None:
    key = key or message
    if key in _warned:
        return
    _warned.add(key)
    frame = user_frame() or sys._getframe(1)
    module = str(frame.f_globals.get("__name__", "<unknown>"))
    warnings.warn_explicit(
        f"cudashim: {message}", CudaShimWarning, frame.f_code.co_filename, frame.f_lineno, module
    )


def account(patch: Patch) -> None:
    support = patch.support
    if (
        not state.recording
        and isinstance(support, tuple)
        and support.fidelity.value not in ("degraded", "unsupported")
    ):
        return
    note(patch.name, support if isinstance(support, tuple) else support(state.bound()))


def note(call: str, support: Support) -> None:
    fidelity = support.fidelity.value
    differs = fidelity in ("degraded", "unsupported")
    if differs or state.recording:
        _count(call, fidelity, support.reason)
    if not differs:
        return
    if fidelity == "unsupported":
        raise UnsupportedError(refusal(call, support))
    where = f" on {state.backend.name}" if state.backend else ""
    message = f"{call} differs from CUDA{where}: {support.reason}."
    if state.settings.strict:
        raise StrictError(f"cudashim: {message} Run without strict to allow this.")
    warn_once(message, key=support.reason)


def has_nothing_to_add(support: Support) -> bool:
    """Whether a difference has been warned of, and is neither counted nor refused."""
    return support.reason in _warned and not (state.recording or state.settings.strict)


def refusal(call: str, support: Support) -> str:
    return (
        f"cudashim: {call} is unsupported on {state.bound().name}: {support.reason}. "
        f"{support.advice}"
    )


def _count(call: str, fidelity: str, reason: str) -> None:
    with state.lock:
        row = rows.get((call, reason))
        if row is not None:
            row["count"] += 1
            return
        frame = user_frame()
        first = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else None
        rows[call, reason] = {
            "call": call,
            "count": 1,
            "fidelity": fidelity,
            "reason": reason,
            "first_use": first,
        }
        if on_new_row:
            on_new_row()
