"""`torch.cuda.nccl`: collectives among the devices of one process."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..._core.registry import Record, unsupported
from ..._core.wrappers import refuse
from ..records import PublicNames
from .comm import BY_COPIES, is_on_a_gpu

Tensors = Sequence[torch.Tensor]
PATCHES: list[Record] = []
nccl = PublicNames(PATCHES, "torch.cuda.nccl")
_OPERATIONS = (torch.add, torch.mul, torch.maximum, torch.minimum, torch.add)  # by ncclRedOp_t
_AVERAGE = 4


def _check(*collections: Any) -> None:
    for tensors in collections:
        if isinstance(tensors, torch.Tensor) or not hasattr(tensors, "__len__"):
            raise TypeError("Inputs should be a collection of tensors")
        if len(tensors) != len(collections[0]) or not tensors:
            raise RuntimeError("inputs and outputs must be of the same length, and not empty")
        if not is_available(tensors):
            raise RuntimeError("tensors must be dense, contiguous, and on GPUs")


def _reduced(inputs: Tensors, op: int) -> torch.Tensor:
    if op not in range(len(_OPERATIONS)):
        raise ValueError(f"{op} is none of NCCL's reductions, which are numbered 0 to {_AVERAGE}")
    if len({(tensor.numel(), tensor.dtype) for tensor in inputs}) > 1:
        raise RuntimeError("all inputs must have the same number of elements, and the same dtype")
    home = next(iter(inputs)).device  # they may come as a set
    parts = [tensor.detach().flatten().to(home) for tensor in inputs]
    total: torch.Tensor = functools.reduce(_OPERATIONS[op], parts)
    return total / len(parts) if op == _AVERAGE else total


def _write(output: torch.Tensor, values: torch.Tensor) -> None:
    output.data.copy_(values.detach().view(output.shape))


@nccl.function(BY_COPIES)
def is_available(tensors: Tensors) -> bool:
    if any(tensor.is_sparse or not tensor.is_contiguous() for tensor in tensors):
        return False
    return all(map(is_on_a_gpu, tensors))


@nccl.function(BY_COPIES)
def all_reduce(
    inputs: Tensors, outputs: Any = None, op: int = 0, streams: Any = None, comms: Any = None
) -> None:
    outputs = inputs if outputs is None else outputs
    _check(inputs, outputs)
    total = _reduced(inputs, op)
    for output in outputs:
        _write(output, total)


@nccl.function(BY_COPIES)
def reduce(
    inputs: Tensors,
    output: Any = None,
    root: int = 0,
    op: int = 0,
    streams: Any = None,
    comms: Any = None,
    *,
    outputs: Any = None,
) -> None:
    _check(inputs)
    if output is not None and outputs is not None:
        raise ValueError("'output' and 'outputs' can not be both specified.")
    target = next(given for given in (outputs, output, inputs) if given is not None)
    _write(target if isinstance(target, torch.Tensor) else target[root], _reduced(inputs, op))


@nccl.function(BY_COPIES)
def broadcast(inputs: Tensors, root: int = 0, streams: Any = None, comms: Any = None) -> None:
    _check(inputs)
    for tensor in inputs:
        _write(tensor, inputs[root])


@nccl.function(BY_COPIES)
def all_gather(inputs: Tensors, outputs: Tensors, streams: Any = None, comms: Any = None) -> None:
    _check(inputs, outputs)
    whole = torch.cat([tensor.flatten().to(inputs[0].device) for tensor in inputs])
    for output in outputs:
        _write(output, whole)


@nccl.function(BY_COPIES)
def reduce_scatter(
    inputs: Tensors, outputs: Tensors, op: int = 0, streams: Any = None, comms: Any = None
) -> None:
    _check(inputs, outputs)
    for output, part in zip(outputs, _reduced(inputs, op).view(len(outputs), -1), strict=True):
        _write(output, part)


nccl.add(
    "unique_id init_rank",
    refuse,
    unsupported("it joins processes through NCCL itself", "Use torch.distributed."),
)
