"""`--provide triton`: the vendor's Triton if there is one, else Triton's own interpreter.

This folder is never imported as `triton`. It changes the installed package, through the ledger.
"""

from __future__ import annotations

import atexit
import sys
from types import ModuleType

from cudashim._core import import_hook, ledger


def activate() -> None:
    import_hook.when_imported("triton", _adapt)
    atexit.register(_advise_if_missing)
    ledger.on_undo(lambda: atexit.unregister(_advise_if_missing))


def _adapt(triton: ModuleType) -> None:
    if not hasattr(triton, "JITFunction"):
        return  # a program's own module of that name
    from . import vendor

    if name := vendor.installed_for_backend():
        vendor.adapt(name)
    else:
        from . import host

        host.take_over()


def _advise_if_missing() -> None:
    error = getattr(sys, "last_value", None)
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        sys.stderr.write(
            "cudashim: --provide triton needs a Triton. Install your vendor's, or for the "
            "interpreter run: pip install triton numpy\n"
        )
