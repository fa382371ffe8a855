"""One launch in Triton's interpreter. Its private names were checked on 3.2, 3.5 and 3.9."""

from __future__ import annotations

import copy
import dataclasses
import functools
import numbers
import operator
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import TensorWrapper

from cudashim._core import ledger
from cudashim._core.wrappers import Args, Kwargs

from ..host_kernels import account
from ..host_kernels.mirrors import plain_torch
from . import batches, language, libdevice, memory, narrow_floats, reductions

_builder = interpreter.interpreter_builder
_LAUNCH_OPTIONS = frozenset(
    """num_warps num_stages num_ctas maxnreg debug enable_fp_fusion enable_reflect_ftz launch_pdl
    launch_cooperative_grid extern_libs ptx_options ptx_version ir_override sanitize_overflow
    num_buffers_warp_spec num_consumer_groups reg_dec_producer reg_inc_consumer cluster_dims
    default_dot_input_precision max_num_imprecise_acc_default stream""".split()
)


class _Running(threading.local):
    functions: dict[int, Callable[..., Any]] | None = None  # by id of the JITFunction
    is_trial = False


_running = _Running()
_one_at_a_time = threading.RLock()  # the interpreter's state is global


@functools.cache
def _prepare() -> None:
    ledger.on_undo(_prepare.cache_clear)
    narrow_floats.correct(_builder)
    libdevice.provide(_builder)
    language.patch()
    batches.install(_builder)
    reductions.install()


class _Compiled:
    """What a launch or a warm-up returns. Programs read its resource use to size a grid."""

    n_regs, n_spills = 32, 0

    def __init__(self, kernel: Any, constants: Kwargs, options: Kwargs) -> None:
        self._kernel, self._constants, self.name = kernel, constants, kernel.fn.__name__
        defaults = {"shared": 1, "num_warps": 4, "num_stages": 3, "name": self.name}
        self.metadata = SimpleNamespace(**{**defaults, **options})

    def _init_handles(self) -> None:
        """There is no binary to load."""

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            # Older Triton leaves the constants out of these arguments.
            names = [name for name in self._kernel.arg_names if name not in self._constants]
            if len(args) > len(names):
                names = self._kernel.arg_names
            self._kernel[grid](**{**self._constants, **dict(zip(names, args, strict=False))})

        return launch


def run(kernel: Any, args: Args, kwargs: Kwargs) -> _Compiled:
    grid, is_warmup = kwargs.pop("grid"), kwargs.pop("warmup")
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    options = {
        key: kwargs.pop(key) for key in _LAUNCH_OPTIONS & kwargs.keys() - {*kernel.arg_names}
    }
    bound = kernel.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    constants = {p.name: arguments[p.name] for p in kernel.params if p.is_constexpr}
    if not is_warmup:
        sizes = [*map(operator.index, grid(arguments) if callable(grid) else grid), 1, 1][:3]
        debug = bool(options.get("debug") or getattr(kernel, "debug", False))
        tensors: list[torch.Tensor] = []
        # A graph keeps these, and is the one to decide whether the tensors' memory is kept too.
        arguments = {
            name: value if name in constants else _with_tensors(value, _set_aside_in(tensors))
            for name, value in arguments.items()
        }
        with plain_torch():
            if any(t.is_cpu and t.numel() and not t.is_pinned() for t in tensors):
                raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        interpret = functools.partial(_interpret, kernel, arguments, sizes, debug)
        if _running.is_trial:
            interpret(*tensors)
        else:
            name = f"Triton kernel {kernel.fn.__name__}"
            account.launch(name, account.INTERPRETED, interpret, tensors)
    return _Compiled(kernel, constants, options)


def passes_trial(launch: Callable[[], object]) -> bool:
    """Run a launch's first program, and undo it, to see whether its static assertions hold."""
    _running.is_trial = True
    try:
        launch()
    except language.StaticAssertionError:
        return False
    finally:
        _running.is_trial = False
    return True


def call(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """One `@triton.jit` function calls another."""
    functions = _running.functions
    if functions is None:
        raise RuntimeError("Cannot call @triton.jit'd outside of the scope of a kernel")
    if id(function) not in functions:
        functions[id(function)] = language.as_python(function)
    return functions[id(function)](*args, **kwargs)


def _interpret(
    kernel: Any, arguments: Kwargs, sizes: list[int], debug: bool, *tensors: torch.Tensor
) -> None:
    with _one_at_a_time, plain_torch(), np.errstate(all="ignore"):
        _prepare()
        _builder.options = dataclasses.replace(
            _builder.options, debug=debug, sanitize_overflow=debug
        )
        _builder.set_grid_dim(*sizes)
        reachable = memory.of(list(tensors))

        def on_host(place: _Place) -> torch.Tensor:
            return reachable.on_host(tensors[place.number])

        values = {
            p.name: _as_value(_with_tensors(arguments[p.name], on_host), p) for p in kernel.params
        }
        program = functools.partial(call, kernel, (), values)
        _running.functions = {}
        try:
            if _running.is_trial:
                with reachable.undone_on_error(and_on_success=True):
                    batches.run_grid(program, [min(size, 1) for size in sizes], reachable)
            else:
                batches.run_grid(program, sizes, reachable)
                reachable.write_back()
        finally:
            _running.functions = None


@dataclasses.dataclass
class _Place:
    """Stands among a launch's arguments for one of its tensors."""

    number: int


def _set_aside_in(tensors: list[torch.Tensor]) -> Callable[[torch.Tensor], _Place]:
    def set_aside(tensor: torch.Tensor) -> _Place:
        tensors.append(tensor)
        return _Place(len(tensors) - 1)

    return set_aside


def _with_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """An argument, with each tensor or `_Place` in it changed."""
    if isinstance(value, (torch.Tensor, _Place)):
        return change(value)
    if isinstance(value, tuple):
        return language.rebuilt(value, [_with_tensors(item, change) for item in value])
    if isinstance(value, TensorWrapper) or type(value).__name__ == "TensorDescriptor":
        value = copy.copy(value)
        value.base = _with_tensors(value.base, change)
        vars(value).pop("data", None)  # a wrapper's second reference to the memory
    return value


def _as_value(value: object, parameter: Any) -> Any:
    """Scalars get the compiler's types. The interpreter would leave floats as Python's."""
    if parameter.is_constexpr or isinstance(value, tl.constexpr):
        return value.value if isinstance(value, tl.constexpr) else value
    if isinstance(value, tuple):
        return language.rebuilt(value, [_as_value(item, parameter) for item in value])
    if isinstance(value, numbers.Real):
        return language.scalar(value, parameter.annotation_type)
    return interpreter._implicit_cvt(value)
