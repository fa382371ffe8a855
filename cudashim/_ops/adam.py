"""Adam's step over lists of tensors, as apex's and DeepSpeed's kernels compute it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core import dispatch, private
from . import trust
from .common import is_capturing, note
from .tensor_lists import Lists, Number, in_float32


class Settings(NamedTuple):
    """In the order of the kernels' arguments."""

    lr: Number
    beta1: float
    beta2: float
    eps: float
    step: Number
    decoupled: int  # the decay shrinks the weight, and stays out of the moments
    bias_correction: int
    decay: float

    def corrections(self) -> tuple[Number, Number]:
        if not self.bias_correction:
            return 1.0, 1.0
        return 1 - self.beta1**self.step, 1 - self.beta2**self.step


def directions(lists: Lists, how: Settings, share: float) -> Sequence[Tensor]:
    """Advance the moments, and return what the learning rate multiplies.

    `share` is how much of the gradient enters the first moment.
    """
    grads, params, means, squares = lists
    if how.decay and not how.decoupled:
        grads = private.foreach_add(grads, params, alpha=how.decay)
    private.foreach_mul_(means, how.beta1)
    private.foreach_add_(means, grads, alpha=share)
    private.foreach_mul_(squares, how.beta2)
    private.foreach_addcmul_(squares, grads, grads, value=1 - how.beta2)
    first, second = how.corrections()
    divisors = private.foreach_div(squares, second)
    private.foreach_sqrt_(divisors)
    private.foreach_add_(divisors, how.eps)
    private.foreach_mul_(divisors, first)
    found = private.foreach_div(means, divisors)
    if how.decay and how.decoupled:
        private.foreach_add_(found, params, alpha=how.decay)
    return found


def _by_foreach(lists: Lists, how: Settings) -> None:
    moves = directions(lists, how, 1 - how.beta1)
    private.foreach_mul_(moves, how.lr)
    private.foreach_sub_(lists[1], moves)


def _operator(how: Settings) -> str:
    """Ascend has only AdamW's, which is Adam's too where nothing decays."""
    name = "_fused_adamw_" if how.decoupled or not how.decay else "_fused_adam_"
    return f"{name}.tensor_lr" if isinstance(how.lr, Tensor) else name


def _by_kernel(lists: Lists, how: Settings) -> None:
    grads, params, means, squares = lists
    step = how.step
    step = step.float() if isinstance(step, Tensor) else params[0].new_full((), step)
    kernel = private.fused_adamw_ if "adamw" in _operator(how) else private.fused_adam_
    rates = {"lr": how.lr, "beta1": how.beta1, "beta2": how.beta2, "eps": how.eps}
    modes = {"weight_decay": how.decay, "amsgrad": False, "maximize": False}
    kernel(params, grads, means, squares, [], [step] * len(params), **rates, **modes)


def _find_fault(like: Settings, device: torch.device) -> str | None:
    """With a step large enough to show beside the weights."""
    how = Settings(0.5, 0.8, 0.9, 0.1, 3, like.decoupled, 1, like.decay and 0.4)
    drawn = [[trust.draw(torch.float32, size, seed=seed) for size in (7, 40)] for seed in range(4)]
    drawn[3] = [tensor.abs() for tensor in drawn[3]]
    wanted = [[tensor.double() for tensor in tensors] for tensors in drawn]
    found = [[tensor.to(device, copy=True) for tensor in tensors] for tensors in drawn]
    _by_foreach(wanted, how)
    if isinstance(like.lr, Tensor):
        how = how._replace(lr=found[0][0].new_full((), 0.5))
    _by_kernel(found, how)
    for name, got, want in zip(
        ("gradient", "weight", "mean", "square"), found, wanted, strict=True
    ):
        if fault := trust.difference(name, torch.cat(got), torch.cat(want), torch.float32):
            return fault
    return None


def _has_kernel(how: Settings, param: Tensor) -> bool:
    if not how.bias_correction or param.dtype is not torch.float32:
        return False
    if param.is_cpu:
        return True
    operator, kind = _operator(how), (param.device, bool(how.decay))
    check = functools.partial(_find_fault, how, param.device)
    return dispatch.has_vendors_kernel(f"aten::{operator}") and trust.is_sound(
        operator, kind, check
    )


@torch.no_grad()
def step(
    call: str,
    lists: Lists,
    how: Settings,
    inverse_scale: Tensor | None = None,
    overflowed: Tensor | None = None,
) -> None:
    """The lists are gradients, parameters and both moments, and perhaps the master weights.

    The gradients are first multiplied by `inverse_scale`. Nothing changes if `overflowed` is set.
    """
    if overflowed is not None and not is_capturing():
        if overflowed.item():
            return
        overflowed = None
    scalars = {"lr": how.lr, "step": how.step}
    how = how._replace(**{k: v.reshape(()) for k, v in scalars.items() if isinstance(v, Tensor)})  # type: ignore[arg-type]
    grads, params, means, squares, *masters = lists
    weights = masters[0] if masters else params
    read_only = 1 if inverse_scale is None else 0
    for batch in in_float32([grads, weights, means, squares], read_only, unless=overflowed):
        if inverse_scale is not None:
            private.foreach_mul_(batch[0], inverse_scale.reshape(()).to(batch[0][0].device))
        if _has_kernel(how, batch[1][0]):
            note(call, f"torch.{_operator(how)}")
            _by_kernel(batch, how)
        else:
            note(call, "torch's foreach operators")
            _by_foreach(batch, how)
    if masters and params:
        private.foreach_copy_(list(params), list(weights))


def multi_tensor_adam(call: str, chunk_size: int, flag: Tensor, lists: Lists, *how: Number) -> None:
    """The function of that name in apex and in DeepSpeed. Neither reads the flag."""
    step(call, lists, Settings(*how))  # type: ignore[arg-type]
