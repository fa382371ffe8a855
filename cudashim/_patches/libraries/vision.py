"""torchvision's operators have an autocast rule for CUDA, and most have none for other devices."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import dispatch, patcher, private
from ..._core.registry import Hook, Kernel, Record
from ..records import once_bound
from ..tensors import registrations

if TYPE_CHECKING:
    from torch._ops import OpOverload

_OPERATORS = "deform_conv2d nms ps_roi_align ps_roi_pool roi_align roi_pool"


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _in_float32(op: OpOverload, *args: Any) -> Any:
    """The results are given the input's dtype again, apart from the indices that nms returns."""
    result = op(*private.tree_map_only(torch.Tensor, _widened, args))
    if op is torch.ops.torchvision.nms.default:
        return result
    return private.tree_map_only(torch.Tensor, lambda tensor: tensor.to(args[0].dtype), result)


def _register(module: ModuleType) -> None:
    key = dispatch.counterpart("AutocastCUDA")
    if key is None:
        return
    rule = registrations.without_autocast(_in_float32, key)
    names = (f"torchvision::{name}" for name in _OPERATORS.split())
    patcher.apply(
        Kernel(name, key, rule, optional=True)  # torchvision can be built without them
        for name in names
        if not dispatch.has_kernel(name, key)
    )


PATCHES: list[Record] = [Hook("torchvision", _register, only_if=once_bound)]
