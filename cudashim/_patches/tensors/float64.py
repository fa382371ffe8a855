"""Where float64 can enter a device that has none, besides transfers, factories and files.

`_ops/float64` computes it exactly. A program that makes no such tensor gets only the wrappers
here that look at a `dtype` argument; the rest go on when the first one is made.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import hot_paths, ledger, patcher, private, state, views
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import Args, Kwargs, Wrapper, wrap_always, wrap_unless_native
from ..._ops.float64 import gradients, held, operators
from ..._ops.float64.tensor import assign_data, restore_class
from ..._ops.host_route import tensors_in
from . import placement, reads

if TYPE_CHECKING:
    from ..._backends.base import Backend

_METHODS = "sum nansum mean nanmean prod cumsum cumprod softmax log_softmax"
_TAKE_A_DTYPE = [
    *(f"torch:{owner}{name}" for owner in ("", "Tensor.") for name in _METHODS.split()),
    *(f"torch.linalg:{name}" for name in ("norm", "vector_norm", "matrix_norm")),
    *(f"torch.special:{name}" for name in ("softmax", "log_softmax")),
]


def may_lack_float64(backend: Backend) -> bool:
    return backend.float64 is not True


def _widening(
    function: Callable[..., Any], patch: Patch, dtype: torch.dtype, args: Args, kwargs: Kwargs
) -> Any:
    """Call a function that is asked for a wide dtype."""
    source = next(tensors_in(*args, *kwargs.values()), None)
    if source is None or not views.redirecting():
        return function(*args, **kwargs)
    if not placement.lacks(reads.real_device(source), dtype):
        return function(*args, **kwargs)
    if placement.keeps_exact():
        with operators.exactly():
            return function(*args, **kwargs)
    narrower = placement.narrow(patch.name, dtype)
    args = tuple(narrower if value is dtype else value for value in args)
    return function(*args, **{k: narrower if v is dtype else v for k, v in kwargs.items()})


def _taking_a_dtype(original: Any, patch: Patch) -> Wrapper:
    wide, dtype_class = placement.NARROWER, torch.dtype

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            if kwargs.get("dtype") in wide:
                return _widening(original, patch, kwargs["dtype"], args, kwargs)
            return original(*args, **kwargs)
        if len(args) > 2 and type(args[2]) is dtype_class and args[2] in wide:  # softmax's
            return _widening(original, patch, args[2], args, kwargs)
        return original(*args)

    return hot_paths.wrap(original, patch, lambda: call)


def _float_power(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """It computes in float64 whatever it is given."""
    with operators.exactly() if placement.holds_float64() else contextlib.nullcontext():
        return wrapped(*args, **kwargs)


def _follow_default_dtype() -> None:
    """While float64 is the default, any operator may make it, as `1 / integers` does.

    So the mode stays on in this thread, below those of the program's `with` blocks.
    """
    wanted = torch.get_default_dtype() is torch.float64 and placement.may_hold_float64()
    modes = operators.active_modes()
    if wanted != (operators.MODE in modes) and not torch.compiler.is_compiling():
        for mode in reversed(modes):
            private.pop_torch_dispatch_stack(getattr(mode, "_mode_key", None))
        for mode in [operators.MODE] * wanted + [m for m in modes if m is not operators.MODE]:
            private.push_on_torch_dispatch_stack(mode)


def _after_a_default(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> None:
    wrapped(*args, **kwargs)
    _follow_default_dtype()


def _data_property(original: Any, patch: Patch) -> property:
    def assign(tensor: torch.Tensor, source: Any) -> None:
        if isinstance(source, torch.Tensor) and (held.is_held(tensor) or held.is_held(source)):
            assign_data(tensor, source)
        else:
            original.__set__(tensor, source)

    return property(original.__get__, assign, doc=original.__doc__)


def _not_swapped(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> bool:
    """`Module._apply` would swap whole objects, and lose a parameter's hooks and attributes."""
    return not held.is_held(args[0]) and bool(wrapped(*args, **kwargs))


def _materialize(
    wrapped: Callable[..., Any], parameter: torch.Tensor, args: Args, kwargs: Kwargs
) -> None:
    """A lazy module's parameter sets its own class once it has a shape."""
    wrapped(*args, **kwargs)
    restore_class(parameter)


def _backward(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    with gradients.exact_backward(args[0]):
        return wrapped(*args, **kwargs)


def _making_buckets(wrapped: Callable[..., Any], parallel: Any, args: Args, kwargs: Kwargs) -> Any:
    """DistributedDataParallel's reducer makes its buckets in C++, and again after one step."""
    if "_has_float64" not in vars(parallel):
        vars(parallel)["_has_float64"] = any(map(held.is_held, parallel.module.parameters()))
    with operators.exactly() if parallel._has_float64 else contextlib.nullcontext():
        return wrapped(*args, **kwargs)


_PARALLEL = "torch.nn.parallel.distributed:DistributedDataParallel"
_ONCE_HELD = [
    Patch("torch:Tensor.data", _data_property),
    Patch("torch.nn.modules.module:is_traceable_wrapper_subclass", wrap_always(_not_swapped)),
    Patch(
        "torch.autograd.graph:_engine_run_backward",
        wrap_always(_backward),
        aliases=("torch.autograd",),
    ),
    Patch(f"{_PARALLEL}._ddp_init_helper", wrap_always(_making_buckets)),
    Patch(f"{_PARALLEL}._pre_forward", wrap_always(_making_buckets)),
]


def _prepare(module: ModuleType) -> None:
    def stop() -> None:
        held.before_first.clear()
        if operators.active_modes()[-1:] == [operators.MODE]:
            private.pop_torch_dispatch_stack(None)

    held.before_first[:] = [lambda: patcher.apply(_ONCE_HELD)]
    ledger.on_undo(stop)
    if state.backend is not None:
        _follow_default_dtype()


def if_lacking(target: str, replace: Any) -> Patch:
    return Patch(target, replace, only_if=may_lack_float64)


PATCHES: list[Record] = [
    if_lacking(
        "torch.nn.parameter:UninitializedTensorMixin.materialize", wrap_always(_materialize)
    ),
    Hook("torch", _prepare, only_if=may_lack_float64),
    *(if_lacking(target, _taking_a_dtype) for target in _TAKE_A_DTYPE),
    if_lacking("torch:float_power", wrap_unless_native(_float_power)),
    if_lacking("torch:Tensor.float_power", wrap_unless_native(_float_power)),
    if_lacking("torch:set_default_dtype", wrap_unless_native(_after_a_default)),
    if_lacking("torch._C:_set_default_tensor_type", wrap_unless_native(_after_a_default)),
]
