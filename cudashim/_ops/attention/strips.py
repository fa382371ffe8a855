"""aten's fused attention operators, for a device that has no kernel for them.

Here tensors are (batch, heads, length, dim), as in aten. `chunked` computes them, a strip of
queries at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common import wide
from . import chunked
from .problem import Rule

LSE_ALIGNMENT = 32  # the memory-efficient kernel pads its log-sum-exp to a multiple of this


class Problem(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    diagonal: int | None  # causal: query i sees the keys up to i + diagonal
    scale: float | None
    window: int | None = None  # query i sees no key before i + window

    def for_the_core(self) -> tuple[Tensor, Tensor, Tensor, Rule]:
        q, k, v = (tensor.transpose(1, 2) for tensor in self[:3])
        scale = q.shape[3] ** -0.5 if self.scale is None else self.scale
        left = None if self.window is None else -self.window
        bias = self.bias
        if bias is not None:
            bias = bias[(None,) * (4 - bias.ndim)].expand(-1, -1, q.shape[1], k.shape[1])
        return q, k, v, Rule(scale, left, self.diagonal, True, self.dropout, bias=bias)

    def number_of(self, seed: Tensor) -> int | None:
        return int(seed.flatten()[0]) if self.dropout else None


def new_seed(query: Tensor, dropout: float) -> Tensor:
    seed = query.new_zeros((), dtype=torch.int64)
    return seed.random_(2**31) if dropout else seed


def forward(problem: Problem, seed: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the log-sum-exp, and the seed of the dropout.

    The result is laid out as CUDA's is, since callers transpose it and then take a view.
    """
    seed = new_seed(problem.query, problem.dropout) if seed is None else seed
    out, lse = chunked.forward(*problem.for_the_core(), None, problem.number_of(seed))
    return out.transpose(1, 2), lse.masked_fill_(lse.isinf(), math.inf), seed


def backward(
    problem: Problem, grad: Tensor, out: Tensor, lse: Tensor, seed: Tensor, for_bias: bool = False
) -> tuple[Any, ...]:
    """The gradients of the query, key, value and bias."""
    q, k, v, rule = problem.for_the_core()
    d_bias = None
    if for_bias and rule.bias is not None:
        d_bias = q.new_zeros(rule.bias.shape, dtype=wide(q.dtype))
    grad, out, lse = grad.transpose(1, 2), out.transpose(1, 2), lse.flatten(2)[..., : q.shape[1]]
    found = chunked.backward(grad, q, k, v, out, lse, rule, None, problem.number_of(seed), d_bias)
    # Each has the layout of its input, as compilers expect.
    pairs = zip(problem[:3], found, strict=True)
    grads = [torch.empty_like(given).copy_(each.transpose(1, 2)) for given, each in pairs]
    if d_bias is not None and problem.bias is not None:
        d_bias = d_bias.sum_to_size(problem.bias.shape).to(problem.bias.dtype)
    return *grads, d_bias


def efficient_lse(lse: Tensor) -> Tensor:
    """The memory-efficient kernel gives 0 for a query that sees no key, where flash gives inf."""
    return lse.masked_fill(lse.isinf(), 0)


def refuse_debug_mask(return_debug_mask: bool) -> None:
    if return_debug_mask:
        raise NotImplementedError(
            "cudashim: this operator does not keep the attention weights here. "
            "Pass return_debug_mask=False, and compute them from the query and key."
        )


def _top_left(is_causal: bool) -> int | None:
    return 0 if is_causal else None


def _bottom_right(is_causal: bool, query: Tensor, key: Tensor) -> int | None:
    return key.shape[2] - query.shape[2] if is_causal else None


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    problem = Problem(query, key, value, bias, dropout, _top_left(is_causal), scale)
    out, lse, seed = forward(problem)
    lse = torch.constant_pad_nd(efficient_lse(lse), (0, -lse.shape[2] % LSE_ALIGNMENT), math.inf)
    return out, lse if compute_log_sumexp else lse[..., :0].clone(), seed, torch.zeros_like(seed)


def _efficient_backward(grad: Tensor, *args: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key, value, bias, out, lse, seed, _offset, dropout, wanted = args[:10]
    is_causal = any(args[10:])  # the dispatcher leaves out a last argument that has its default
    problem = Problem(query, key, value, bias, dropout, _top_left(is_causal), scale)
    return backward(problem, grad, out, lse, seed, for_bias=wanted[3] and bias is not None)


def _with_lengths(problem: Problem, out: Tensor, lse: Tensor, seed: Tensor) -> tuple[Any, ...]:
    """What the flash and cuDNN operators return, without sequence offsets or a debug mask."""
    lengths = problem.query.shape[2], problem.key.shape[2]
    return out, lse, None, None, *lengths, seed, seed.new_zeros(()), out.new_empty(0)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    refuse_debug_mask(return_debug_mask)
    diagonal = _bottom_right(is_causal, query, key)
    problem = Problem(query, key, value, None, dropout, diagonal, scale)
    out, lse, seed = forward(problem)
    return _with_lengths(problem, out, lse, seed.repeat(2))


def _flash_backward(grad: Tensor, *args: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key, value, out, lse, *_, dropout, is_causal, seed, _offset = args
    diagonal = _bottom_right(is_causal, query, key)
    problem = Problem(query, key, value, None, dropout, diagonal, scale)
    return backward(problem, grad, out, lse, seed)[:3]


def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    problem = Problem(query, key, value, bias, dropout, _top_left(is_causal), scale)
    out, lse, seed = forward(problem)
    return _with_lengths(problem, out, lse[..., None] if torch.__version__ >= "2.9" else lse, seed)


def _cudnn_backward(grad: Tensor, *args: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key, value, out, lse, seed, _offset, bias, *_, dropout, is_causal = args
    problem = Problem(query, key, value, bias, dropout, _top_left(is_causal), scale)
    return backward(problem, grad, out, lse, seed)[:3]


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_cudnn_attention": _cudnn,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
}
