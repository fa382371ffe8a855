"""aten's fused attention operators from plain ones, for a device that has no kernel for them.

Tensors are (batch, heads, length, dim). A strip of queries is scored at a time, and scored again
in the backward pass, so memory is linear in length.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import private

_ROWS = 128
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

    @property
    def factor(self) -> float:
        return self.query.shape[-1] ** -0.5 if self.scale is None else self.scale

    def widened(self) -> tuple[Tensor, Tensor, Tensor]:
        """In float32 at least, with a key head for each query head."""
        dtype = torch.promote_types(self.query.dtype, torch.float32)
        group = self.query.shape[1] // self.key.shape[1]
        key, value = (t.to(dtype).repeat_interleave(group, 1) for t in (self.key, self.value))
        return self.query.to(dtype), key, value

    def strips(
        self, query: Tensor, key: Tensor, seed: Tensor
    ) -> Iterator[tuple[slice, slice, Tensor, Tensor | float]]:
        """Each strip's queries and keys, its scores, and what dropout multiplies its weights by."""
        queries, keys, device = query.shape[2], key.shape[2], query.device
        generator = None
        if self.dropout:
            generator = torch.Generator(device).manual_seed(int(seed.flatten()[0]))
        first = max(0, -(self.diagonal or 0))
        for top in range(first, queries if keys else 0, _ROWS):
            rows = slice(top, min(top + _ROWS, queries))
            left = 0 if self.window is None else max(0, top + self.window)
            columns = slice(left, keys if self.diagonal is None else rows.stop + self.diagonal)
            scores = (query[:, :, rows] * self.factor) @ key[:, :, columns].mT
            if self.bias is not None:
                scores += self.bias.expand(*query.shape[:3], keys)[:, :, rows, columns]
            if self.diagonal is not None:
                hidden = torch.ones(scores.shape[2:], dtype=torch.bool, device=device)
                scores.masked_fill_(hidden.triu_(top - left + self.diagonal + 1), -math.inf)
            if self.window is not None:
                hidden = torch.ones(scores.shape[2:], dtype=torch.bool, device=device)
                scores.masked_fill_(hidden.tril_(top - left + self.window - 1), -math.inf)
            kept: Tensor | float = 1.0
            if generator is not None:
                kept = torch.empty_like(scores).bernoulli_(1 - self.dropout, generator=generator)
                kept /= (1 - self.dropout) or 1
            yield rows, columns, scores, kept


def _weights(scores: Tensor, lse: Tensor) -> Tensor:
    """A query whose keys are all masked gets zeros."""
    return scores.sub_(lse.masked_fill(lse.isinf(), 0)[..., None]).exp_()


def new_seed(query: Tensor, dropout: float) -> Tensor:
    seed = query.new_zeros((), dtype=torch.int64)
    return seed.random_(2**31) if dropout else seed


def forward(problem: Problem, seed: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the log-sum-exp, and the seed of the dropout."""
    query, key, value = problem.widened()
    batch, heads, queries, _ = query.shape
    seed = new_seed(query, problem.dropout) if seed is None else seed
    # Laid out as CUDA's is, since callers transpose it and then take a view.
    out = problem.query.new_zeros(batch, queries, heads, value.shape[3]).transpose(1, 2)
    lse = query.new_full((batch, heads, queries), math.inf)
    with private.DisableAutocast():
        for rows, columns, scores, kept in problem.strips(query, key, seed):
            lse[:, :, rows] = scores.logsumexp(-1)
            out[:, :, rows] = _weights(scores, lse[:, :, rows]).mul_(kept) @ value[:, :, columns]
    return out, lse, seed


def backward(
    problem: Problem, grad: Tensor, out: Tensor, lse: Tensor, seed: Tensor, for_bias: bool = False
) -> tuple[Any, ...]:
    """The gradients of the query, key, value and bias."""
    query, key, value = problem.widened()
    grad, lse = grad.to(query.dtype), lse.flatten(2)
    d_query, d_key, d_value = map(torch.zeros_like, (query, key, value))
    d_bias = query.new_zeros(*query.shape[:3], key.shape[2]) if for_bias else None
    expected = (grad * out).sum(-1, keepdim=True)
    with private.DisableAutocast():
        for rows, columns, scores, kept in problem.strips(query, key, seed):
            weights, upstream = _weights(scores, lse[:, :, rows]), grad[:, :, rows]
            d_value[:, :, columns] += (weights * kept).mT @ upstream
            d_scores = (upstream @ value[:, :, columns].mT).mul_(kept)
            d_scores.sub_(expected[:, :, rows]).mul_(weights)
            d_query[:, :, rows] = d_scores @ key[:, :, columns] * problem.factor
            d_key[:, :, columns] += d_scores.mT @ query[:, :, rows] * problem.factor
            if d_bias is not None:
                d_bias[:, :, rows, columns] = d_scores
    heads = problem.key.shape[1]
    d_key, d_value = (t.unflatten(1, (heads, -1)).sum(2) for t in (d_key, d_value))
    inputs = zip(problem[:3], (d_query, d_key, d_value), strict=True)
    grads = [torch.empty_like(given).copy_(found) for given, found in inputs]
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
