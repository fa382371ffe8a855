"""`view` of a result that used to be contiguous.

Operators once gave contiguous results. Now a result keeps its input's order in memory, so
`pred.t().eq(y)[:k].view(-1)` raises. A copy would not do, since writes must reach the original. So
the result itself is laid out again as it would have been, with every tensor that shares its memory,
and then viewed. If one of those is out of reach, the error stands.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._core import private
from ..records import Call, Retired
from ..serving import audience
from .shorthands import METHOD


def _fills_its_own_memory(tensor: Tensor) -> bool:
    """Whether it is a contiguous tensor with its dimensions in another order, and nothing more."""
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    storage = tensor.untyped_storage()
    return (
        tensor.detach().permute(order).is_contiguous()
        and storage.nbytes() == tensor.nbytes
        and storage.resizable()  # NumPy's memory is not, for one
        and not (tensor.is_cpu and storage.is_shared())
    )


def _saved_copies(result: Tensor) -> int:
    """How many aliases of a result its own backward node holds. Those are only ever read."""
    node, address = result.grad_fn, result.untyped_storage()._cdata
    count = 0
    for name in dir(node):
        if name.startswith(("_raw_saved_result", "_raw_saved_out")):
            saved = getattr(node, name)
            # Reading it the usual way would run hooks, which under checkpointing recompute.
            data = saved.data if hasattr(saved, "data") else getattr(node, name[len("_raw") :])
            count += isinstance(data, Tensor) and data.untyped_storage()._cdata == address
    return count


def _is_recomputing() -> bool:
    """Whether activation checkpointing is running a block again. It then holds an alias of each
    saved tensor, to read; and the first run has shown that there are no others.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(
        frame.f_code.co_name == "recompute_fn"
        and frame.f_globals["__name__"] == "torch.utils.checkpoint"
        for frame in frames
    )


def _all_aliases(base: Tensor, part: Tensor) -> list[Tensor] | None:
    """Every tensor over this memory, if all are at hand or in the caller's variables."""
    storage = base.untyped_storage()  # which counts as one more use
    count = private.storage_Use_Count(storage._cdata) - 1
    found = {id(base): base, id(part): part}

    def is_complete() -> bool:
        return bool(count == len(found) + sum(map(_saved_copies, found.values())))

    if not is_complete() and (caller := audience.asker(sys._getframe(), (__name__,))):
        for value in list(caller.f_locals.values()):
            if type(value) is Tensor and value.dtype is base.dtype and private.has_storage(value):
                if (
                    value.layout is torch.strided
                    and value.untyped_storage()._cdata == storage._cdata
                ):
                    found[id(value)] = value
    return list(found.values()) if is_complete() or _is_recomputing() else None


def _place_in(contiguous: Tensor, base: Tensor, part: Tensor) -> Any:
    """The strides and offset that `part`, a view of `base`, has in its contiguous copy, or None."""
    axes = sorted((a for a in range(base.dim()) if base.size(a) > 1), key=base.stride, reverse=True)
    reach, rest, offset = {}, int(part.storage_offset()), 0
    for axis in axes:
        reach[axis], rest = divmod(rest, base.stride(axis))
        offset += reach[axis] * contiguous.stride(axis)
    strides = []
    for size, stride in zip(part.shape, part.stride(), strict=True):
        if size == 1 or stride == 0:
            strides.append(min(stride, 1))
            continue
        axis = next(a for a in axes if base.stride(a) <= stride)
        step, across = divmod(stride, base.stride(axis))
        reach[axis] += step * (size - 1)
        if across or reach[axis] >= base.size(axis):  # it runs along several axes at once
            return None
        strides.append(step * contiguous.stride(axis))
    return strides, offset


def _view_after_new_layout(
    today: Callable[..., Tensor], part: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    base = part if part._base is None else part._base
    if type(base) is not Tensor or type(part) is not Tensor or base.layout is not torch.strided:
        return NotImplemented  # a parameter's layout, for one, is somebody's choice
    if (
        base.is_nested
        or base.is_quantized
        or base.is_conj()
        or base.is_contiguous()
        or part.dtype is not base.dtype
    ):
        return NotImplemented
    if private.is_functorch_wrapped_tensor(base) or not private.has_storage(base):
        return NotImplemented
    aliases = _all_aliases(base, part) if _fills_its_own_memory(base) else None
    if aliases is None:
        return NotImplemented
    model = torch.empty(base.shape, dtype=base.dtype, device="meta")
    places = {id(alias): _place_in(model, base, alias) for alias in aliases}
    if None in places.values():
        return NotImplemented
    try:
        today(model.as_strided(part.shape, *places[id(part)]), *args, **kwargs)
    except (RuntimeError, TypeError):  # the old torch would have refused it too
        return NotImplemented
    # `.data` swaps the memory, and leaves the tensor's place in the graph as it is.
    with torch.inference_mode(base.is_inference()):
        memory = base.detach().contiguous()
        for alias in aliases:
            alias.data = memory.as_strided(alias.shape, *places[id(alias)])
    return today(part, *args, **kwargs)


def _view_as(today: object, part: Tensor, other: Tensor) -> Tensor:
    return _view_after_new_layout(Tensor.view, part, other.shape)


_SPELLING = "of a result that was contiguous"
RETIRED: list[Retired] = [
    Call(f"{METHOD}view", "torch 1.7", _SPELLING, _view_after_new_layout),
    Call(f"{METHOD}view_as", "torch 1.7", _SPELLING, _view_as),
]
