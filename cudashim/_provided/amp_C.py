"""apex's multi-tensor kernels, on torch's fused Adam and its foreach operators.

All take a chunk size, which only shapes CUDA's blocks, a flag that reports overflow, and lists of
tensors that run in parallel. Each computes in float32, and rounds once as it stores.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from cudashim._core import private
from cudashim._ops import adam
from cudashim._ops.tensor_lists import Lists, Number, in_float32

_ADAM = "amp_C.multi_tensor_adam"


def _norms(tensors: Sequence[Tensor], order: float = 2) -> Tensor:
    batches = in_float32([tensors])
    found = [norm for (batch,) in batches for norm in private.foreach_norm(batch, order)]
    return torch.stack(found).float()


def _flag_overflow(flag: Tensor, tensors: Sequence[Tensor]) -> None:
    """By GradScaler's fused check, with a scale of 1, which changes nothing."""
    for (batch,) in in_float32([tensors]):
        found, one = (
            batch[0].new_zeros(1, dtype=torch.float32),
            batch[0].new_ones(1, dtype=torch.float32),
        )
        private.amp_foreach_non_finite_check_and_unscale_([t.data for t in batch], found, one)
        flag.masked_fill_(found[0].to(flag.device) != 0, 1)


@torch.no_grad()
def multi_tensor_scale(chunk_size: int, noop_flag: Tensor, lists: Lists, scale: Number) -> None:
    _flag_overflow(noop_flag, lists[0])
    for sources, targets in in_float32(lists):
        private.foreach_copy_(targets, sources)
        private.foreach_mul_(targets, float(scale))


@torch.no_grad()
def multi_tensor_axpby(
    chunk_size: int, noop_flag: Tensor, lists: Lists, a: float, b: float, arg_to_check: int
) -> None:
    _flag_overflow(noop_flag, [*lists[0], *lists[1]] if arg_to_check == -1 else lists[arg_to_check])
    for xs, ys, outs in in_float32(lists, read_only=2):
        sums = private.foreach_mul(xs, a)
        private.foreach_add_(sums, ys, alpha=b)
        private.foreach_copy_(outs, sums)


@torch.no_grad()
def multi_tensor_l2norm(
    chunk_size: int, noop_flag: Tensor, lists: Lists, per_tensor: bool | None = None
) -> tuple[Tensor, Tensor]:
    norms = _norms(lists[0])
    total = torch.linalg.vector_norm(norms, keepdim=True)
    noop_flag.masked_fill_(~total[0].isfinite(), 1)
    return total, norms if per_tensor else norms[:0]


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: Tensor,
    lists: Lists,
    inv_scale: Tensor,
    per_tensor: bool | None = None,
) -> tuple[Tensor, Tensor]:
    total, norms = multi_tensor_l2norm(chunk_size, noop_flag, lists, per_tensor)
    return total * inv_scale, norms * inv_scale


multi_tensor_adam = functools.partial(adam.multi_tensor_adam, _ADAM)


def multi_tensor_adam_capturable(
    chunk_size: int, noop_flag: Tensor, lists: Lists, *settings: Number
) -> None:
    """After Adam's settings comes 1 / the loss scale. A fifth list holds master weights."""
    *how, inverse_scale = settings
    adam.step(_ADAM, lists, adam.Settings(*how), inverse_scale, noop_flag)  # type: ignore[arg-type]


multi_tensor_adam_capturable_master = multi_tensor_adam_capturable


@torch.no_grad()
def multi_tensor_lamb(
    chunk_size: int,
    noop_flag: Tensor,
    lists: Lists,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    bias_correction: int,
    weight_decay: float,
    grad_averaging: int,
    mode: int,
    global_grad_norm: Tensor,
    max_grad_norm: float,
    use_nvlamb: bool | None = None,
) -> None:
    how = adam.Settings(lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    norm = global_grad_norm.reshape(())
    excess = torch.where(norm > max_grad_norm, norm / max_grad_norm, 1.0)
    for grads, params, *moments in in_float32(lists):
        clipped = private.foreach_div(grads, excess.to(grads[0].device))
        moves = adam.directions([clipped, params, *moments], how, 1 - beta1 * bool(grad_averaging))
        if use_nvlamb or weight_decay:
            sizes, lengths = _norms(params), _norms(moves)
            ratios = torch.where((sizes != 0) & (lengths != 0), sizes / lengths, 1.0)
            private.foreach_mul_(moves, ratios.unbind())
        private.foreach_add_(params, moves, alpha=-lr)


@torch.no_grad()
def multi_tensor_sgd(
    chunk_size: int,
    noop_flag: Tensor,
    lists: Lists,
    wd: float,
    momentum: float,
    dampening: float,
    lr: float,
    nesterov: bool,
    first_run: bool,
    wd_after_momentum: bool,
    scale: float,
) -> None:
    """The lists are gradients, parameters, velocities and perhaps float16 copies to refresh."""
    if noop_flag.item():
        return
    stored = iter(lists[1] if lists else ())
    for grads, params, velocities, *copies in in_float32(lists):
        moves = private.foreach_mul(grads, scale)
        if wd and not wd_after_momentum:
            private.foreach_add_(moves, params, alpha=wd)
        if momentum and first_run:
            private.foreach_copy_(velocities, moves)
        elif momentum:
            private.foreach_mul_(velocities, momentum)
            private.foreach_add_(velocities, moves, alpha=1 - dampening)
        if momentum and nesterov:
            private.foreach_add_(moves, velocities, alpha=momentum)
        elif momentum:
            moves = velocities
        if wd and wd_after_momentum:
            moves = private.foreach_add(moves, params, alpha=wd)
        # The kernel rounds each step to its parameter's dtype, and only then adds it.
        steps = [step.to(next(stored).dtype) for step in private.foreach_mul(moves, -lr)]
        private.foreach_add_(params, steps)
        for each in copies:
            private.foreach_copy_(each, params)


@torch.no_grad()
def multi_tensor_adagrad(
    chunk_size: int,
    noop_flag: Tensor,
    lists: Lists,
    lr: float,
    epsilon: float,
    mode: int,
    weight_decay: float,
) -> None:
    for grads, params, squares in in_float32(lists):
        if weight_decay and not mode:
            grads = private.foreach_add(grads, params, alpha=weight_decay)
        private.foreach_addcmul_(squares, grads, grads)
        divisors = private.foreach_sqrt(squares)
        private.foreach_add_(divisors, epsilon)
        moves = private.foreach_div(grads, divisors)
        if weight_decay and mode:
            private.foreach_add_(moves, params, alpha=weight_decay)
        private.foreach_add_(params, moves, alpha=-lr)


@torch.no_grad()
def multi_tensor_novograd(
    chunk_size: int,
    noop_flag: Tensor,
    lists: Lists,
    grad_norms: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    bias_correction: int,
    weight_decay: float,
    grad_averaging: int,
    mode: int,
    norm_type: int,
) -> None:
    """`grad_norms` has a running norm for each tensor: of type 2, or the maximum for type 0."""
    how = adam.Settings(lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    first, second = how.corrections()
    power = 2 if norm_type else 1
    newest = _norms(lists[0], norm_type or torch.inf)
    grad_norms.copy_((beta2 * grad_norms**power + (1 - beta2) * newest**power) ** (1 / power))
    remaining = (grad_norms / second**0.5 + epsilon).unbind()
    for grads, params, means in in_float32(lists):
        divisors, remaining = remaining[: len(grads)], remaining[len(grads) :]
        if not mode:
            grads = private.foreach_div(grads, divisors)
            private.foreach_add_(grads, params, alpha=weight_decay)
        private.foreach_mul_(means, beta1)
        private.foreach_add_(means, grads, alpha=1 - beta1 * bool(grad_averaging))
        moves = private.foreach_div(means, first)
        if mode:
            private.foreach_div_(moves, divisors)
            private.foreach_add_(moves, params, alpha=weight_decay)
        private.foreach_add_(params, moves, alpha=-lr)


@torch.no_grad()
def update_scale_hysteresis(
    current_scale: Tensor,
    growth_tracker: Tensor,
    hysteresis_tracker: Tensor,
    found_inf: Tensor,
    growth_factor: float,
    backoff_factor: float,
    growth_interval: int,
    hysteresis: int,
) -> Tensor:
    """A loss scale's update, which backs off only after `hysteresis` overflows in a row."""
    overflowed = found_inf > 0
    hysteresis_tracker.copy_(torch.where(overflowed, hysteresis_tracker - 1, hysteresis))
    successes = growth_tracker + 1
    is_due = successes == growth_interval
    growth_tracker.copy_(successes.masked_fill_(overflowed | is_due, 0))
    grown = current_scale * growth_factor
    after_success = torch.where(is_due & grown.isfinite(), grown, current_scale)
    shrunk = torch.where(hysteresis_tracker > 0, current_scale, current_scale * backoff_factor)
    return current_scale.copy_(torch.where(overflowed, shrunk, after_success))
