"""DataParallel, whose autograd functions and replica threads are CUDA-only in torch."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from ..._core import devices, private, state, usage
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native
from ..cuda import autocast, streams
from ..tensors import legacy_types
from . import comm
from .comm import BY_COPIES, for_everyone


class Broadcast(torch.autograd.Function):
    """One node for all the parameters, so that one which no replica uses gets zeros."""

    @staticmethod
    def forward(ctx: Any, target_gpus: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.count, ctx.home = len(inputs), target_gpus[0]
        if inputs and legacy_types.is_on_gpu(inputs[0]):
            ctx.home = legacy_types.device_of(inputs[0])
        first, *others = target_gpus
        outputs = [
            t.detach() if comm.device_for(first) == t.device else comm.send(t, first)
            for t in inputs
        ]
        outputs += [comm.send(t.detach(), gpu) for gpu in others for t in inputs]
        wanted = ctx.needs_input_grad[1:] * len(target_gpus)
        ctx.mark_non_differentiable(*(t for t, w in zip(outputs, wanted, strict=True) if not w))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        by_replica = [grads[n : n + ctx.count] for n in range(0, len(grads), ctx.count)]
        return (None, *comm.reduce_add_coalesced(by_replica, ctx.home))


# Copies are differentiable, so torch's other two autograd functions need no backward of their own.


def _scatter_apply(
    target_gpus: Any, chunk_sizes: Any, dim: int, input: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    return comm.scatter(input, target_gpus, chunk_sizes, dim)


def _gather_apply(target_device: Any, dim: int, *inputs: torch.Tensor) -> torch.Tensor:
    if dim == 0 and all(tensor.dim() == 0 for tensor in inputs):
        warnings.warn(
            "Was asked to gather along dimension 0, but all input tensors were scalars; "
            "will instead unsqueeze and return a vector.",
            stacklevel=2,
        )
        inputs = tuple(tensor.view(1) for tensor in inputs)
    return comm.gather(inputs, dim, target_device)


def _index_for(device: Any, inputs: Any) -> int:
    if device is None:
        tensors = [leaf for leaf in private.tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]
        device = (
            legacy_types.device_of(tensors[0])
            if tensors and legacy_types.is_on_gpu(tensors[0])
            else None
        )
    return devices.existing_index(device)


def parallel_apply(
    modules: Sequence[Any], inputs: Sequence[Any], kwargs_tup: Any = None, devices: Any = None
) -> list[Any]:
    count = len(modules)
    jobs = list(
        zip(modules, inputs, kwargs_tup or [{}] * count, devices or [None] * count, strict=True)
    )
    indices = [_index_for(device, given) for _, given, _, device in jobs]
    queues = [streams.current_stream(index) for index in indices]
    grad_enabled, autocast_dtype = (
        torch.is_grad_enabled(),
        autocast.current_dtype() if autocast.is_enabled() else None,
    )
    results: list[Any] = [None] * count

    def work(n: int) -> None:
        module, given, kwargs, _ = jobs[n]
        precision = (
            torch.autocast("cuda", autocast_dtype) if autocast_dtype else contextlib.nullcontext()
        )
        try:
            with torch.set_grad_enabled(grad_enabled), streams.StreamContext(queues[n]), precision:
                results[n] = module(
                    *(given if isinstance(given, (list, tuple)) else (given,)), **kwargs
                )
        except Exception:
            results[n] = private.ExceptionWrapper(where=f"in replica {n} on device {indices[n]}")

    # Replicas may wait for each other, as synchronised batch norms do. As on CUDA, none of several
    # runs under the caller's hooks and modes.
    threads = [threading.Thread(target=work, args=(n,)) for n in range(count) if count > 1]
    for thread in threads:
        thread.start()
    if count == 1:
        work(0)
    for thread in threads:
        thread.join()
    for result in results:
        if isinstance(result, private.ExceptionWrapper):
            result.reraise()
    return results


def _init(wrapped: Any, model: Any, args: Args, kwargs: Kwargs) -> None:
    def set_up(
        module: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super(torch.nn.DataParallel, model).__init__()
        backend = state.bound()
        model.module, model.dim, model.device_ids = module, dim, []
        if backend.device_count():
            wanted = range(backend.device_count()) if device_ids is None else device_ids
            model.device_ids = [devices.existing_index(device) for device in wanted]
            output = model.device_ids[0] if output_device is None else output_device
            model.output_device = -1 if output == -1 else devices.index_of(output)
            model.src_device_obj = backend.device(model.device_ids[0])
            if len(model.device_ids) == 1:
                module.to(model.src_device_obj)

    usage.account(_DATA_PARALLEL)
    set_up(*args, **kwargs)


def _forward(wrapped: Any, model: Any, args: Args, kwargs: Kwargs) -> Any:
    """The commonest error of DataParallel names devices, and the program knows them as CUDA's."""
    try:
        return wrapped(*args, **kwargs)
    except RuntimeError as error:
        if str(error).startswith("module must have its parameters"):
            error.args = (str(error).replace(f" {state.bound().device_type}:", " cuda:"),)
        raise


def _setstate(wrapped: Any, model: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    if "src_device_obj" in vars(model):
        model.src_device_obj = devices.rename(model.src_device_obj)


def data_parallel(
    module: Any,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return torch.nn.DataParallel(module, device_ids, output_device, dim)(
        *inputs, **(module_kwargs or {})
    )


_PARALLEL = "torch.nn.parallel"
_DATA_PARALLEL = Patch("torch.nn:DataParallel", support=BY_COPIES)
PATCHES: list[Record] = [
    _DATA_PARALLEL,
    Patch(f"{_PARALLEL}._functions:Broadcast.apply", for_everyone(Broadcast.apply)),
    Patch(f"{_PARALLEL}._functions:Scatter.apply", for_everyone(_scatter_apply)),
    Patch(f"{_PARALLEL}._functions:Gather.apply", for_everyone(_gather_apply)),
    Patch(
        f"{_PARALLEL}.parallel_apply:parallel_apply",
        for_everyone(parallel_apply),
        BY_COPIES,
        (_PARALLEL, f"{_PARALLEL}.data_parallel"),
    ),
    Patch(
        f"{_PARALLEL}.data_parallel:data_parallel",
        for_everyone(data_parallel),
        BY_COPIES,
        (_PARALLEL,),
    ),
    Patch("torch.nn:DataParallel.__init__", wrap_unless_native(_init)),
    Patch("torch.nn:DataParallel.forward", wrap_unless_native(_forward)),
    Patch("torch.nn:DataParallel.__setstate__", wrap_unless_native(_setstate)),
]
