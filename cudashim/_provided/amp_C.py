"""apex's multi-tensor kernels. Each computes in float32, and rounds once as it stores.

All take a chunk size, which only shapes CUDA's blocks, a flag that reports overflow, and lists of
tensors that run in parallel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from cudashim._ops.common import wide

_Lists = Sequence[Sequence[Tensor]]


def _widened(lists: _Lists, read_only: int = 1) -> Iterator[list[Tensor]]:
    """One tensor of each list at a time. Changes to all but the first few are stored."""
    for stored in zip(*lists, strict=True):
        working = [tensor.detach().to(wide(tensor.dtype)) for tensor in stored]
        yield working
        for tensor, result in zip(stored[read_only:], working[read_only:], strict=True):
            if result.dtype != tensor.dtype:
                tensor.detach().copy_(result)


def _flag_overflow(flag: Tensor, tensors: Sequence[Tensor]) -> None:
    if tensors:
        finite = torch.stack([tensor.isfinite().all() for tensor in tensors]).all()
        flag.masked_fill_(~finite, 1)


def multi_tensor_scale(chunk_size: int, noop_flag: Tensor, lists: _Lists, scale: Any) -> None:
    _flag_overflow(noop_flag, lists[0])
    for source, target in zip(*lists, strict=True):
        target.detach().copy_(source.detach().to(wide(source.dtype)) * float(scale))


def multi_tensor_axpby(
    chunk_size: int, noop_flag: Tensor, lists: _Lists, a: float, b: float, arg_to_check: int
) -> None:
    checked = [*lists[0], *lists[1]] if arg_to_check == -1 else lists[arg_to_check]
    _flag_overflow(noop_flag, checked)
    for x, y, out in _widened(lists, read_only=2):
        out.copy_(a * x + b * y)


def _norm(tensor: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(tensor.detach(), order, dtype=wide(tensor.dtype)).float()


def multi_tensor_l2norm(
    chunk_size: int, noop_flag: Tensor, lists: _Lists, per_tensor: bool | None = None
) -> tuple[Tensor, Tensor]:
    norms = torch.stack([_norm(tensor) for tensor in lists[0]])
    total = _norm(norms).reshape(1)
    _flag_overflow(noop_flag, [total])
    return total, norms if per_tensor else norms[:0]


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
    inv_scale: Tensor,
    per_tensor: bool | None = None,
) -> tuple[Tensor, Tensor]:
    total, norms = multi_tensor_l2norm(chunk_size, noop_flag, lists, per_tensor)
    return total * inv_scale, norms * inv_scale


def _corrections(beta1: float, beta2: float, step: Any, wanted: int) -> tuple[Any, Any]:
    return (1 - beta1**step, 1 - beta2**step) if wanted else (1.0, 1.0)


def _adam_direction(
    tensors: list[Tensor],
    betas: tuple[float, float],
    eps: float,
    corrections: tuple[Any, Any],
    decoupled: int,
    decay: float,
    share: float,
) -> Tensor:
    """Advances the moments. `share` is how much of the gradient enters the first."""
    grad, param, mean, square = tensors
    if decay and not decoupled:
        grad = grad.add(param, alpha=decay)
    mean.mul_(betas[0]).add_(grad, alpha=share)
    square.mul_(betas[1]).addcmul_(grad, grad, value=1 - betas[1])
    direction = (mean / corrections[0]).div_((square / corrections[1]).sqrt_().add_(eps))
    return direction.add_(param, alpha=decay) if decay and decoupled else direction


def multi_tensor_adam(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
    lr: Any,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: Any,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """The lists are gradients, parameters and both moments. Mode 1 decouples the decay."""
    corrections = _corrections(beta1, beta2, step, bias_correction)
    options = ((beta1, beta2), epsilon, corrections, mode, weight_decay, 1 - beta1)
    for tensors in _widened(lists):
        tensors[1].sub_(_adam_direction(tensors, *options).mul_(lr))


def multi_tensor_lamb(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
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
    corrections = _corrections(beta1, beta2, step, bias_correction)
    share = 1 - beta1 if grad_averaging else 1.0
    options = ((beta1, beta2), epsilon, corrections, mode, weight_decay, share)
    norm = global_grad_norm.reshape(())
    excess = torch.where(norm > max_grad_norm, norm / max_grad_norm, 1.0)
    for grad, param, *moments in _widened(lists):
        direction = _adam_direction([grad / excess, param, *moments], *options)
        if use_nvlamb or weight_decay:
            size, move = _norm(param), _norm(direction)
            direction *= torch.where((size != 0) & (move != 0), size / move, 1.0)
        param.sub_(direction.mul_(lr))


def multi_tensor_sgd(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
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
    for grad, param, velocity, *copies in _widened(lists):
        move = grad * scale
        if wd and not wd_after_momentum:
            move.add_(param, alpha=wd)
        if momentum:
            velocity.copy_(move if first_run else momentum * velocity + (1 - dampening) * move)
            move = move.add_(velocity, alpha=momentum) if nesterov else move.copy_(velocity)
        if wd and wd_after_momentum:
            move.add_(param, alpha=wd)
        param.sub_(move.mul_(lr))
        for copy in copies:
            copy.copy_(param)


def multi_tensor_adagrad(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
    lr: float,
    epsilon: float,
    mode: int,
    weight_decay: float,
) -> None:
    for grad, param, squares in _widened(lists):
        if not mode:
            grad = grad.add(param, alpha=weight_decay)
        direction = grad / squares.addcmul_(grad, grad).sqrt().add_(epsilon)
        if mode:
            direction.add_(param, alpha=weight_decay)
        param.sub_(direction.mul_(lr))


def multi_tensor_novograd(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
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
    first, second = _corrections(beta1, beta2, step, bias_correction)
    share = 1 - beta1 if grad_averaging else 1.0
    power = 2 if norm_type else 1
    newest = torch.stack([_norm(grad, norm_type or torch.inf) for grad in lists[0]])
    grad_norms.copy_((beta2 * grad_norms**power + (1 - beta2) * newest**power) ** (1 / power))
    divisors = grad_norms / second**0.5 + epsilon
    for index, (grad, param, mean) in enumerate(_widened(lists)):
        if mode:
            mean.mul_(beta1).add_(grad, alpha=share)
            direction = mean / first / divisors[index] + weight_decay * param
        else:
            mean.mul_(beta1).add_(grad / divisors[index] + weight_decay * param, alpha=share)
            direction = mean / first
        param.sub_(direction.mul_(lr))
