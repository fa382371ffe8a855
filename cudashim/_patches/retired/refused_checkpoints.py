"""When a job dies because `torch.load` refuses a file, end with what the user can do.

Since 2.6 torch loads only tensors and plain data unless told otherwise, and old programs save an
`argparse.Namespace` or a NumPy scalar beside their weights. That default keeps a downloaded file
from running code, so it is never loosened here: only the user knows whether to trust the file.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys

from ..._core import job, ledger, state

ADVICE = (
    "If you trust the file, run again with TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1. Any file that the "
    "program loads can then run code of its own as you."
)
# torch-npu has a `load` of its own, which passes on the unpickler's error without torch's words.
_UNPICKLER = "_weights_only_unpickler.py"
_SIGNS = ("Weights only load failed", "Cannot use ``weights_only=True``", _UNPICKLER)


def advise_at_exit() -> None:
    atexit.register(_advise)
    ledger.on_undo(lambda: atexit.unregister(_advise))


def _died_of_it() -> bool:
    """By the error's text, since `mp.spawn` and DataLoader hand on a worker's error as text."""
    error, seen = getattr(sys, "last_value", None), set()
    while isinstance(error, Exception) and id(error) not in seen:
        if any(sign in text for text in error.args if isinstance(text, str) for sign in _SIGNS):
            return True
        step = error.__traceback__
        while step and step.tb_next:
            step = step.tb_next
        if step and step.tb_frame.f_code.co_filename.endswith(_UNPICKLER):
            if type(error).__name__ == "UnpicklingError":
                return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _advise() -> None:
    note = os.path.join(os.environ.get(job.VARIABLE, ""), "refused-checkpoint")
    died = state.patched and _died_of_it()
    if not job.is_root():
        if died:  # the last line is the root's
            with contextlib.suppress(OSError):
                job.folder()
                open(note, "w").close()
    elif (died or os.path.exists(note)) and sys.stderr is not None:
        sys.stderr.write(
            f"cudashim: torch.load refused a file that holds more than weights. {ADVICE}\n"
        )
