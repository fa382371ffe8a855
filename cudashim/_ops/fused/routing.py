"""Pick the device's kernel for an operation, if it has one that accepts it and is right."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core import state
from .. import trust
from ..common import is_training, note, without_autocast
from .kernel import FLOATS, Kernel
from .vendors import KERNELS


class Operation(NamedTuple):
    name: str
    plain: Callable[..., Tensor]  # from torch's own operators; in float64 it is the reference
    sample: Callable[..., Sequence[object]]  # small arguments on the host, like the given ones
    gradients: dict[str, int]  # the arguments that have one, by position


@functools.cache
def _offered(operation: str) -> tuple[Kernel, ...]:
    return tuple(each for each in KERNELS if each.operation == operation and each.is_offered())


state.on_reset(_offered.cache_clear)


def _trait(argument: object) -> object:
    """What a kernel may treat differently."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.ndim, argument.shape[-1] if argument.ndim > 1 else None
    return argument if isinstance(argument, bool) else argument is None


def has_kernel(operation: Operation, x: Tensor) -> bool:
    """A compiler gets the plain operators, and fuses them itself."""
    if torch.compiler.is_compiling() or not _offered(operation.name):
        return False
    return not (x.is_cpu or x.is_meta) and x.dtype in FLOATS and x.numel() > 0


def by_kernel(call: str, operation: Operation, x: Tensor, *rest: object) -> Tensor | None:
    """None if the plain operators must do it."""
    if not has_kernel(operation, x):
        return None
    arguments = (x, *rest)
    trains = is_training(*(each for each in arguments if isinstance(each, Tensor)))
    kind = (x.device, trains, *map(_trait, arguments))
    for kernel in _offered(operation.name):
        if (kernel.has_gradient or not trains) and kernel.accepts(*arguments):
            check = functools.partial(_find_fault, kernel, operation, trains, x, *rest)
            if trust.is_sound(kernel.name, kind, check):
                note(call, kernel.name)
                with without_autocast(x):
                    return kernel.compute(*arguments)
    return None


def _find_fault(
    kernel: Kernel, operation: Operation, trains: bool, x: Tensor, *rest: object
) -> str | None:
    inputs = operation.sample(x, *rest)
    named = operation.gradients.items() if trains else ()
    gradients = {name: at for name, at in named if inputs[at] is not None}
    return trust.compare(kernel.compute, operation.plain, inputs, x.device, gradients)


def like(tensor: Tensor | None, *shape: int, seed: int) -> Tensor | None:
    """For a sample: random numbers of this tensor's dtype, or None for None."""
    return None if tensor is None else trust.draw(tensor.dtype, *shape, seed=seed)
