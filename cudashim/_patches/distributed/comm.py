"""`torch.cuda.comm`: scatter, gather, broadcast and sums, which are CUDA-only in torch."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, state
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import Replace, wrap_unless_native
from ..tensors import reads

if TYPE_CHECKING:
    from torch.types import Device

Tensors = Sequence[torch.Tensor]
BY_COPIES = emulated("built on ordinary copies between devices")
# By id, the scattered chunks that are not contiguous, as they all were in an old torch.
strided_chunks: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()


def device_for(device: Device) -> torch.device:
    if device == -1 or str(device) == "cpu":
        return torch.device("cpu")
    return state.bound().device(devices.existing_index(device))


def send(tensor: torch.Tensor, device: Device) -> torch.Tensor:
    return tensor.to(device_for(device))


def is_on_a_gpu(tensor: torch.Tensor) -> bool:
    return reads.real_device(tensor).type == state.bound().device_type


def _check(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _check_on_gpus(tensors: Tensors, role: str) -> None:
    for index, tensor in enumerate(tensors):
        _check(
            is_on_a_gpu(tensor),
            f"Expected all {role} tensors to be CUDA tensors, but {role} tensor at index {index} "
            f"has device '{tensor.device}'",
        )


def _agree_outside(dim: int, tensor: torch.Tensor, other: torch.Tensor) -> bool:
    if tensor.dim() != other.dim():
        return False
    return all(
        tensor.size(n) == other.size(n) for n in range(other.dim()) if n != dim % other.dim()
    )


def _into(outputs: Tensors, parts: Tensors) -> tuple[torch.Tensor, ...]:
    return tuple(output.copy_(part) for output, part in zip(outputs, parts, strict=True))


def broadcast(
    tensor: torch.Tensor, devices: Any = None, *, out: Any = None
) -> tuple[torch.Tensor, ...]:
    _check(
        (devices is None) != (out is None), "Exactly one of 'devices' and 'out' must be specified"
    )
    if out is None:
        return tuple(send(tensor, device) for device in devices)
    _check_on_gpus(out, "output")
    for index, output in enumerate(out):
        _check(
            output.shape == tensor.shape,
            f"Expected all output tensors to have same shape as the source tensor "
            f"{list(tensor.shape)}, but output tensor at index {index} has {list(output.shape)}",
        )
    return _into(out, [tensor] * len(out))


def broadcast_coalesced(
    tensors: Tensors, devices: Any, buffer_size: int = 0
) -> list[list[torch.Tensor]]:
    # The first replica shares the module's own memory, so that its buffer updates last.
    real = [torch.view_as_real(t) if t.is_complex() else t for t in tensors]
    return [real, *([send(t.detach(), device) for t in real] for device in list(devices)[1:])]


def _scatter_into(out: Tensors, tensor: torch.Tensor, dim: int) -> tuple[torch.Tensor, ...]:
    _check(out, "Expected at least one output tensor to scatter to")
    _check_on_gpus(out, "output")
    for index, output in enumerate(out):
        _check(
            _agree_outside(dim, output, tensor),
            f"Output tensor at index {index} has incorrect shape: {list(output.shape)}",
        )
    sizes = [output.size(dim) for output in out]
    _check(
        sum(sizes) == tensor.size(dim),
        f"Total size for output tensors along scatter dim {dim % tensor.dim()} does not match the "
        f"input's: expected {tensor.size(dim)}, but got {sum(sizes)}",
    )
    return _into(out, tensor.split(sizes, dim))


def scatter(
    tensor: torch.Tensor,
    devices: Any = None,
    chunk_sizes: Any = None,
    dim: int = 0,
    streams: Any = None,
    *,
    out: Any = None,
) -> tuple[torch.Tensor, ...]:
    if out is not None:
        _check(devices is None, "'devices' must not be specified when 'out' is specified")
        _check(chunk_sizes is None, "'chunk_sizes' must not be specified when 'out' is specified")
        return _scatter_into(out, tensor, dim)
    _check(devices, "Expected at least one device to scatter to")
    if chunk_sizes is None:
        chunks = tensor.chunk(len(devices), dim)
    else:
        _check(
            len(chunk_sizes) == len(devices),
            "Expected devices and chunk_sizes to be of same length",
        )
        chunks = tensor.split(list(chunk_sizes), dim)
    sent = tuple(send(chunk, device) for chunk, device in zip(chunks, devices, strict=False))
    strided_chunks.update({id(chunk): chunk for chunk in sent if not chunk.is_contiguous()})
    return sent


def gather(
    tensors: Tensors, dim: int = 0, destination: Device = None, *, out: Any = None
) -> torch.Tensor:
    _check(tensors, "Expected at least one tensor to gather from")
    _check_on_gpus(tensors, "input")
    for index, tensor in enumerate(tensors):
        _check(
            tensor.dim() == tensors[0].dim(),
            "Expected all input tensors to have the same number of dimensions",
        )
        _check(
            _agree_outside(dim, tensor, tensors[0]),
            f"Input tensor at index {index} has invalid shape {list(tensor.shape)}",
        )
    if out is None:
        return torch.cat([send(tensor, destination) for tensor in tensors], dim)
    _check(destination is None, "'destination' must not be specified when 'out' is specified")
    return torch.cat([tensor.to(out.device) for tensor in tensors], dim, out=out)


def reduce_add(inputs: Tensors, destination: Device = None) -> torch.Tensor:
    if len({tensor.shape for tensor in inputs}) > 1:
        raise ValueError(
            f"input has invalid size: got {[tuple(tensor.shape) for tensor in inputs]}"
        )
    first, *others = (send(tensor, destination) for tensor in inputs)
    return sum(others, first)


def _alike(tensors: Tensors) -> Tensors:
    """A sum stays sparse only if every term is."""
    if all(tensor.is_sparse for tensor in tensors):
        return tensors
    return [tensor.to_dense() if tensor.is_sparse else tensor for tensor in tensors]


def reduce_add_coalesced(
    inputs: Any, destination: Device = None, buffer_size: int = 0
) -> tuple[torch.Tensor, ...]:
    return tuple(reduce_add(_alike(tensors), destination) for tensors in zip(*inputs, strict=True))


def for_everyone(function: Callable[..., Any]) -> Replace:
    return wrap_unless_native(lambda wrapped, instance, args, kwargs: function(*args, **kwargs))


_FUNCTIONS = (broadcast, broadcast_coalesced, scatter, gather, reduce_add, reduce_add_coalesced)
PATCHES: list[Record] = [
    Patch(
        f"torch.nn.parallel.comm:{function.__name__}",
        for_everyone(function),
        BY_COPIES,
        ("torch.cuda.comm",),
    )
    for function in _FUNCTIONS
]
