"""Send launches to the interpreter, and answer for the driver that Triton does not have here.

Kernels stay `JITFunction`s, so programs can read and edit their source as they do on a GPU.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner

from cudashim._core import import_hook, ledger, state

from ..host_kernels import account
from . import target


def _launcher() -> ModuleType:
    """Imported late: torch imports Triton in many programs that launch no kernel."""
    from . import launch

    return launch


class _Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self.time = 0.0

    def record(self) -> None:
        _synchronize()
        self.time = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end.time - self.time)


def _synchronize() -> None:
    state.bound().synchronize(state.bound().current_device())


def _device_properties(index: int) -> dict[str, int]:
    """The limits are an A100's. Programs size their grids by them."""
    return {
        "multiprocessor_count": os.cpu_count() or 1,
        "max_num_regs": 65536,
        "max_shared_mem": 163 * 1024,
        "warpSize": 32,
    }


class _HostDriver:
    utils = SimpleNamespace(get_device_properties=_device_properties)

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("interpreter", 0, 32)

    def get_current_device(self) -> int:
        return state.bound().current_device()

    def get_active_torch_device(self) -> torch.device:
        return state.bound().device(self.get_current_device())

    def get_current_stream(self, index: int | None = None) -> int:
        return 0

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=_Event, synchronize=_synchronize)

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.empty(0)

    def clear_cache(self, cache: torch.Tensor) -> None:
        """There is no GPU cache to flush between timings."""


def take_over() -> None:
    target.show_cuda(_HostDriver)
    drivers = triton.runtime.driver
    for name in vars(drivers).keys() & {"_default", "_active", "default", "active"}:
        ledger.set_attribute(drivers, name, _HostDriver())
    _redirect(triton.JITFunction, lambda kernel: kernel)
    ledger.set_attribute(triton.JITFunction, "__get__", _bind_to_tensor)
    ledger.set_attribute(Autotuner, "_bench", _rate_configuration)
    ledger.set_attribute(Autotuner, "check_disk_cache", lambda self, key, configs, rate: rate())
    # A program that sets TRITON_INTERPRET itself gets the same corrections.
    as_jit = functools.cache(lambda interpreted: triton.JITFunction(interpreted.fn))
    import_hook.when_imported(
        "triton.runtime.interpreter", lambda module: _redirect(module.InterpretedFunction, as_jit)
    )


def _redirect(kernel_class: type, as_jit: Any) -> None:
    def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _launcher().run(as_jit(kernel), args, kwargs)

    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _launcher().call(as_jit(function), args, kwargs)

    ledger.set_attribute(kernel_class, "run", account.never_traced(run))
    ledger.set_attribute(kernel_class, "__call__", call)


def _bind_to_tensor(
    function: Callable[..., Any], instance: object, owner: type | None = None
) -> Any:
    """For `x.sum()`, which the compiler would have bound."""
    is_value = isinstance(instance, getattr(tl.core, "base_value", tl.tensor))
    return MethodType(function, instance) if is_value else function


def _rate_configuration(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """In place of timing: the first configuration that passes its static assertions wins.

    The rest of Triton's autotuner runs as it is, and with it the pruning and `reset_to_zero`.
    """
    if conflicts := kwargs.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)}.")
    # `nargs` is a new object for each launch.
    if getattr(tuner, "cudashim_settled", None) is tuner.nargs:
        return [float("inf")] * 3
    settings = {**kwargs, **config.all_kwargs()}
    named = {**tuner.nargs, **settings}
    if config.pre_hook:
        config.pre_hook(named)
    tuner.pre_hook(named)
    is_valid = _launcher().passes_trial(lambda: tuner.fn.run(*args, **settings))
    tuner.post_hook(named, exception=None)
    if is_valid:
        tuner.cudashim_settled = tuner.nargs
    return [0.0 if is_valid else float("inf")] * 3
