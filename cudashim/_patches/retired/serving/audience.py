"""Who is given a retired interface, and the report's row when they are."""

from __future__ import annotations

from types import FrameType

from ...._core import state, usage, views
from ..records import Retired, label

# These ask on someone else's behalf: importing, unpickling, and wrappers of the same call.
_RELAYS = (
    "importlib",
    "_frozen_importlib",
    "pickle",
    "torch.serialization",
    "wrapt",
    "functools",
    "typing_extensions",
    "unittest.mock",
    "cudashim._core",
    "cudashim._patches.tensors",
    "cudashim._patches.cuda",
    "cudashim._patches.retired.serving",
)


def asker(frame: FrameType | None, through: tuple[str, ...] = ()) -> FrameType | None:
    """The first frame, from this one outwards, that does more than pass a request on."""
    while frame is not None:
        module = views.module_of(frame.f_globals)
        if not (views.within(module, _RELAYS) or views.within(module, through)):
            break
        frame = frame.f_back
    return frame


def is_module_served(module: str) -> bool:
    if not (state.installed and state.settings.retired) or views.in_native_block():
        return False
    if state.patched:
        return views.module_is_legacy(module)
    # torch is yet to be imported, so only the tables can say.
    return not (views.within(module, state.settings.native) or views.is_always_native(module))


def is_served(frame: FrameType | None, record: Retired, through: tuple[str, ...] = ()) -> bool:
    """Whether a request made in this frame gets the old meaning. A library never gets its own."""
    frame = asker(frame, through)
    module = views.module_of(frame.f_globals) if frame else "__main__"
    library = record.target.partition(":")[0].partition(".")[0]
    return module.partition(".")[0] != library and is_module_served(module)


def account(record: Retired) -> None:
    if state.recording:
        from ...._core.registry import emulated

        usage.note(label(record), emulated(f"retired in {record.removed}; given its old meaning"))
