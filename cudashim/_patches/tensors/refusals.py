"""Calls that CUDA takes, and that a vendor's kernel is known to refuse for their dtype.

Each backend lists its own in `refusals()`. Only those operators get a wrapper, and it hands every
other dtype to the vendor's kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._core import devices, dispatch, patcher, private, state, usage
from ..._core.registry import Hook, Kernel, Record, emulated
from ..._ops import host_route
from ..records import once_bound

if TYPE_CHECKING:
    from torch.library import OpOverload

_ON_HOST = emulated("the device's kernel refuses this dtype, so it is computed on the host")
_RECAST = emulated("the device's kernel refuses this dtype, so it gets the same values in another")


def _index(op: OpOverload, table: Tensor, indices: list[Tensor | None]) -> Tensor:
    return torch.view_as_complex(op(torch.view_as_real(table), indices).contiguous())


def _gather(op: OpOverload, table: Tensor, dim: int, index: Tensor, **options: Any) -> Tensor:
    pairs = torch.view_as_real(torch.atleast_1d(table))
    both = torch.atleast_1d(index).unsqueeze(-1).expand(*(index.shape or (1,)), 2)
    gathered = op(pairs, dim - 1 if dim < 0 else dim, both, **options)
    return torch.view_as_complex(gathered.contiguous()).view(index.shape)


def _nms(op: OpOverload, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return op(boxes.float(), scores.float(), threshold)  # type: ignore[no-any-return]


# These stay on the device, and give the same result. Every other refusal goes through the host.
_EXACT_ON_THE_DEVICE: dict[str, Callable[..., Tensor]] = {
    "aten::index.Tensor": _index,
    "aten::gather": _gather,
    "torchvision::nms": _nms,
}


def _serve(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if recast := _EXACT_ON_THE_DEVICE.get(op.name()):
        usage.note(f"torch.ops.{op}", _RECAST)
        return recast(op, *args, **kwargs)
    return host_route.compute(op, args, kwargs, _ON_HOST)


def _guard(operator: str, dtypes: Collection[torch.dtype]) -> Kernel:
    """A kernel that stands before the vendor's, and looks at the first argument's dtype."""
    key = dispatch.own_key()
    keys = dispatch.key_set(key)
    if hasattr(torch.library, "get_kernel"):
        vendors = torch.library.get_kernel(operator, key)

        def in_its_place(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
            if args[0].dtype in dtypes:
                return _serve(op, args, kwargs)
            return vendors.call_boxed(keys, *args, **kwargs)

        return Kernel(operator, key, in_its_place)

    # Before torch 2.9 a kernel that is replaced cannot be called, so this one sits a step above.
    # Every device's tensors pass through it.
    def above_it(op: OpOverload, given: Any, *args: Any, **kwargs: Any) -> Any:
        if args[0].dtype in dtypes and devices.is_on_backend(args[0].device):
            return _serve(op, args, kwargs)
        return op.redispatch(given - dispatch.key_set("BackendSelect"), *args, **kwargs)

    return Kernel(operator, "BackendSelect", above_it, with_keyset=True)


def _guard_the_vendors() -> None:
    if state.backend is not None:
        listed = state.backend.refusals().items()
        patcher.apply(_guard(*row) for row in listed if private.dispatch_has_kernel(row[0]))


def _when_the_runtime_starts(module: ModuleType) -> None:
    """A plugin may register kernels as late as that."""
    backend = state.bound()
    if backend.refusals():
        getattr(backend.module, "_lazy_call", lambda call: call())(_guard_the_vendors)


def _guard_torchvisions(module: ModuleType) -> None:
    """A device with no `nms` of its own gets the CPU's, which takes no float16."""
    name = "torchvision::nms"
    if private.dispatch_has_kernel(name) and not dispatch.has_kernel(name, dispatch.own_key()):
        patcher.apply([_guard(name, (torch.float16,))])


PATCHES: list[Record] = [
    Hook("torch", _when_the_runtime_starts, only_if=once_bound),
    Hook("torchvision", _guard_torchvisions, only_if=once_bound),
]
