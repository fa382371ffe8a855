"""Gradients are averaged once the backward pass ends, as with apex's `delay_allreduce`.

Unlike torch's DDP, it leaves buffers alone, and allows unused parameters and several passes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from cudashim._core import private
from cudashim._ops.common import note, refuse

_CALL = "apex.parallel.DistributedDataParallel"
_BUCKET = 10_000_000  # elements


def _in_buckets(tensors: Iterable[Tensor], size: int, collective: Callable[[Tensor], Any]) -> None:
    buckets: dict[torch.dtype, list[list[Tensor]]] = {}
    filled: dict[torch.dtype, int] = {}
    for tensor in tensors:
        if filled.get(tensor.dtype, size) >= size:
            buckets.setdefault(tensor.dtype, []).append([])
            filled[tensor.dtype] = 0
        buckets[tensor.dtype][-1].append(tensor.detach())
        filled[tensor.dtype] += tensor.numel()
    for bucket in (bucket for of_dtype in buckets.values() for bucket in of_dtype):
        flat = torch.cat([tensor.flatten() for tensor in bucket])
        collective(flat)
        for tensor, part in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def _start_alike(module: nn.Module) -> None:
    _in_buckets(module.parameters(), _BUCKET, lambda flat: dist.broadcast(flat, 0))


def _grads(module: nn.Module) -> list[Tensor]:
    return [param.grad for param in module.parameters() if param.grad is not None]


class Reducer:
    """Averages only when asked."""

    def __init__(self, module_or_grads_list: Any) -> None:
        self._source = module_or_grads_list
        self.module = self._source if isinstance(self._source, nn.Module) else None
        if self.module is not None:
            _start_alike(self.module)

    def reduce(self) -> None:
        grads = self._source if self.module is None else _grads(self.module)
        _in_buckets(grads, _BUCKET, lambda flat: dist.all_reduce(flat.div_(dist.get_world_size())))


class DistributedDataParallel(nn.Module):
    def __init__(
        self,
        module: nn.Module,
        message_size: int = _BUCKET,
        delay_allreduce: bool = False,
        shared_param: Any = None,
        allreduce_trigger_params: Any = None,
        retain_allreduce_buffers: bool = False,
        allreduce_always_fp32: bool = False,
        num_allreduce_streams: int = 1,
        allreduce_communicators: Any = None,
        gradient_average: bool = True,
        gradient_predivide_factor: float = 1.0,
        gradient_average_split_factor: Any = None,
        prof: bool = False,
    ) -> None:
        """The options for triggers, streams and profiling tune an overlap that is not attempted."""
        super().__init__()
        if shared_param is not None:
            raise ValueError("shared_param is no longer supported. Use delay_allreduce instead.")
        if retain_allreduce_buffers or allreduce_communicators or gradient_average_split_factor:
            refuse(
                _CALL,
                "retain_allreduce_buffers, allreduce_communicators and "
                "gradient_average_split_factor are not provided",
                "Leave them out, or use torch.nn.parallel.DistributedDataParallel.",
            )
        note(_CALL, "gradients are averaged after the backward pass, with no overlap")
        self.module, self.message_size, self.delay_allreduce = module, message_size, delay_allreduce
        self.allreduce_always_fp32, self.gradient_average = allreduce_always_fp32, gradient_average
        self.gradient_predivide_factor = gradient_predivide_factor
        self.world_size = float(dist.get_world_size())
        self._disable_allreduce, self._pass = False, None
        _start_alike(module)
        self._watch()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch()  # a copy's parameters have no hooks

    def _watch(self) -> None:
        on_gradient = weakref.WeakMethod(self._on_gradient)

        def hook(param: Tensor) -> None:
            if (method := on_gradient()) is not None:
                method()

        for param in self.module.parameters():
            if param.requires_grad:
                param.register_post_accumulate_grad_hook(hook)

    def _on_gradient(self) -> None:
        this_pass: Any = private.current_graph_task_id()
        if not self._disable_allreduce and self._pass != this_pass:
            self._pass = this_pass
            torch.autograd.Variable._execution_engine.queue_callback(self.allreduce_fallback)

    def allreduce_fallback(self) -> None:
        _in_buckets(_grads(self.module), self.message_size, self._reduce)

    def _reduce(self, flat: Tensor) -> None:
        total = flat.float() if self.allreduce_always_fp32 else flat
        dist.all_reduce(total.div_(self.gradient_predivide_factor))
        if self.gradient_average:
            total *= self.gradient_predivide_factor / self.world_size
        flat.copy_(total)

    def enable_allreduce(self) -> None:
        self._disable_allreduce = False

    def disable_allreduce(self) -> None:
        self._disable_allreduce = True

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
