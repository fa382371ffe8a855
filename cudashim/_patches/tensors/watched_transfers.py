"""`.cuda()` is carried out by `to`, but a torch function mode or a subclass must see it by name."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native


def _cuda(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    if has_torch_function_unary(tensor):
        return handle_torch_function(torch.Tensor.cuda, (tensor,), tensor, *args, **kwargs)
    return wrapped(*args, **kwargs)


PATCHES: list[Record] = [Patch("torch:Tensor.cuda", wrap_unless_native(_cuda))]
