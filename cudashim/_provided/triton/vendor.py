"""Let kernels that were written for CUDA launch on a vendor's own Triton."""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import triton
from triton.backends import backends

from cudashim._core import ledger, state, usage
from cudashim._core.registry import emulated, ignored

from . import target

# Triton's name for a backend, where that is not torch's name for the device.
_DEVICE_TYPES = {"intel": "xpu", "ascend": "npu", "huawei": "npu", "mthreads": "musa"}
_CUDA_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "launch_pdl", "ptx_options")
_EXTRA = "triton.language.extra"
_NO_SUCH_OPTION = ignored("this backend's Triton has no such launch option")


def installed_for_backend() -> str | None:
    for name in sorted(backends.keys() - {"nvidia", "amd"}):
        if _DEVICE_TYPES.get(name, name) == state.bound().device_type:
            return str(name)
    return None


def adapt(name: str) -> None:
    target.show_cuda(backends[name].driver)
    _share_libdevice(name)
    run = triton.JITFunction.run
    route = emulated(f"Triton's {name} backend compiles it for the device")

    @functools.cache
    def missing_options() -> list[str]:
        compiler = backends[name].compiler(triton.runtime.driver.active.get_current_target())
        known = vars(compiler.parse_options({}))
        return [option for option in _CUDA_OPTIONS if option not in known]

    @functools.wraps(run)
    def run_without_cuda_options(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        for option in missing_options():
            if option in kwargs and option not in kernel.arg_names:
                del kwargs[option]
                usage.note(f"Triton's {option}", _NO_SUCH_OPTION)
        usage.note(f"Triton kernel {kernel.fn.__name__}", route)
        return run(kernel, *args, **kwargs)

    ledger.set_attribute(triton.JITFunction, "run", run_without_cuda_options)


def _share_libdevice(name: str) -> None:
    """`extra.cuda.libdevice` gets the vendor's functions. NVIDIA's would not link."""
    homes = (f"{_EXTRA}.{folder}" for folder in (name, "cann", state.bound().device_type))
    own = next(filter(None, (_imported(f"{home}.libdevice") for home in homes)), None)
    own = own or importlib.import_module(f"{_EXTRA}.libdevice")
    cuda = _imported(f"{_EXTRA}.cuda") or _new_module(f"{_EXTRA}.cuda")
    libdevice = _imported(f"{_EXTRA}.cuda.libdevice") or _new_module(f"{_EXTRA}.cuda.libdevice")
    ledger.set_attribute(sys.modules[_EXTRA], "cuda", cuda)
    ledger.set_attribute(cuda, "libdevice", libdevice)
    for function, value in vars(own).items():
        if callable(value) and not function.startswith("_"):
            ledger.set_attribute(libdevice, function, value)


def _imported(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return None


def _new_module(name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__path__ = []
    ledger.on_undo(functools.partial(sys.modules.__delitem__, name))
    return module
