"""How an operator is run when it takes or makes float64 on the device.

Those that take it are seen by the tensor's `__torch_dispatch__`. Those that only make it, such as
a cast, a factory, or the zeros inside one of torch's own formulas, are seen by a dispatch mode.
That mode is on only for the length of a call that is known to involve float64.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._core import dispatch, private, state
from ..._core.wrappers import Args, Kwargs
from .. import host_route
from ..host_route import HOST, map_tensors, tensors_in
from .held import ON_HOST, WIDE, Held, hold, is_held, take_over, values_of

if TYPE_CHECKING:
    from torch.library import OpOverload

_MOVES = """_to_copy copy_ clone _local_scalar_dense empty empty_strided empty_like new_empty
    new_empty_strided""".split()
_ANSWERS = {"_has_compatible_shallow_copy_type": True, "is_pinned": False, "record_stream": None}
has_gradients = False  # some float64 tensor on the device has asked for one


class _Keeping(host_route.Carrier):
    """float64 stays where it is. Every other dtype is copied."""

    def download(self, tensor: Tensor) -> Tensor:
        return values_of(tensor) if is_held(tensor) else super().download(tensor)

    def upload(self, values: Tensor, device: torch.device) -> Tensor:
        return hold(values, device) if values.dtype in WIDE else super().upload(values, device)

    def write_back(self, tensor: Tensor, values: Tensor) -> None:
        if not is_held(tensor):
            super().write_back(tensor, values)
        elif _shape_of(tensor) != _shape_of(values):
            take_over(tensor, hold(values, tensor.device))


KEEPING = _Keeping()


def _shape_of(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.layout is not torch.strided:
        return (tensor.shape,)
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _is_on_device(place: torch.device | str) -> bool:
    return state.backend is not None and torch.device(place).type == state.backend.device_type


@functools.cache
def _parts_of(op: OpOverload) -> Any:
    """The dispatch key of the kernel that takes `op` apart, if it must be taken apart.

    Autograd does so before a subclass sees an operator, but `inference_mode` skips autograd. What
    may or may not return its argument, as `to` and `reshape` do, cannot go through the host whole.
    """
    name, keys = op.name(), private.DispatchKey
    if op.namespace == "_c10d_functional":  # their parts are the c10d operators
        return keys.CompositeExplicitAutograd
    is_composite = dispatch.has_kernel(name, "CompositeImplicitAutograd")
    if is_composite and (host_route.is_view(op) or name == "aten::type_as"):
        return keys.CompositeImplicitAutograd
    return None


def _view(op: OpOverload, base: Held, args: Args, kwargs: Kwargs) -> Any:
    result = op(*map_tensors(KEEPING.download, args), **kwargs)
    deliver = functools.partial(KEEPING.upload, device=base.device)
    if torch.is_inference_mode_enabled() == base.is_inference():
        return map_tensors(deliver, result)
    with torch.inference_mode(base.is_inference()):  # a view is of its base's kind
        return map_tensors(deliver, result)


def _only_scales(op: OpOverload, args: Args, tensors: list[Tensor]) -> bool:
    """Whether float64 takes part only as a scalar beside narrower floats, as in `table[t] * x`.

    CUDA then rounds it to their dtype first, so it can go to the device, and they can stay there.
    """
    if torch.Tag.pointwise not in op.tags or (op._schema.is_mutable and is_held(args[0])):
        return False
    if any(tensor.dim() or tensor.is_complex() for tensor in tensors if tensor.dtype in WIDE):
        return False
    return any(t.dim() and t.is_floating_point() and not t.is_cpu for t in tensors_in(*args))


def run(op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    """Run an operator that takes or makes float64 on the device. Call it below autograd."""
    global has_gradients
    if op._opname in _ANSWERS:
        return _ANSWERS[op._opname]
    if key := _parts_of(op):
        with exactly():
            return op._op_dk(key, *args, **kwargs)
    with private.DisableTorchFunction():
        tensors = list(tensors_in(*args, *kwargs.values()))
        has_gradients = has_gradients or any(t.requires_grad for t in tensors if is_held(t))
        if op.namespace == "c10d":
            from . import collectives

            return collectives.run(op, args)
        if host_route.is_view(op) and is_held(args[0]):
            return _view(op, args[0], args, kwargs)
        if "out" not in kwargs and any(map(is_held, args)) and _only_scales(op, args, tensors):
            narrowed = [a.to(a.device, torch.float32) if is_held(a) else a for a in args]
            return op(*narrowed, **kwargs)
        if op is torch.ops.aten.set_.source_Tensor and all(map(is_held, args)):
            take_over(*args)
            return args[0]
        computes = op._opname not in _MOVES
        return host_route.compute(op, args, kwargs, ON_HOST, KEEPING, computes)


def _promotes(op: OpOverload, args: Args, kwargs: Kwargs) -> bool:
    """Whether a pointwise operator on integers gives float64, as it may if that is the default."""

    def sample(tensor: Tensor) -> Tensor:
        shape = (1,) * min(tensor.dim(), 1)
        return private.VariableFunctions.ones(shape, dtype=tensor.dtype, device=HOST)

    if op._schema.is_mutable or torch.Tag.pointwise not in op.tags:
        return False
    results = op(*map_tensors(sample, args), **kwargs)
    return any(result.dtype in WIDE for result in tensors_in(results))


def _involves_float64(op: OpOverload, args: Args, kwargs: Kwargs) -> bool:
    tensors = list(tensors_in(*args, *kwargs.values()))
    on_device = [tensor for tensor in tensors if _is_on_device(tensor.device)]
    if any(tensor.dtype in WIDE for tensor in on_device):
        return True
    place = next((v for v in (*args, kwargs.get("device")) if isinstance(v, torch.device)), None)
    if not (on_device if place is None else _is_on_device(place)):
        return False
    dtype = next((v for v in (*args, kwargs.get("dtype")) if isinstance(v, torch.dtype)), None)
    if dtype is None and place is not None:
        dtype = tensors[0].dtype if tensors else torch.get_default_dtype()
    if dtype is not None:
        return dtype in WIDE
    if any(t.dim() and (t.is_floating_point() or t.is_complex()) for t in on_device):
        return False
    return _promotes(op, args, kwargs)


class _Exact(private.TorchDispatchMode):  # type: ignore[misc, name-defined]
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's way to skip it imports Dynamo, which takes seconds. Our frames are listed."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, private.OpOverload) or host_route.is_tracing():
            return op(*args, **kwargs)
        if not all(issubclass(kind, Held) or kind is Tensor for kind in types):
            return NotImplemented  # a DTensor, say, goes first, and we see what it does
        with private.DisableTorchFunction():
            involved = _involves_float64(op, args, kwargs) and not state.bound().has_float64()
        return run(op, args, kwargs) if involved else op(*args, **kwargs)


MODE = _Exact()


def active_modes() -> list[Any]:
    count = private.len_torch_dispatch_stack()
    return [private.get_dispatch_stack_at(position) for position in range(count)]


@contextlib.contextmanager
def exactly() -> Iterator[None]:
    """Within this block, float64 that is made for the device is held on the host."""
    if host_route.is_tracing() or MODE in active_modes():
        yield
        return
    private.push_on_torch_dispatch_stack(MODE)
    try:
        yield
    finally:
        private.pop_torch_dispatch_stack(None)
