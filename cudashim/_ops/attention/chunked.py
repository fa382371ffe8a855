"""Attention with every option, from plain operators, a strip of queries at a time.

The backward pass computes the scores again, so that memory is linear in length both ways.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..common import wide, without_autocast
from .problem import MAX_SCORES, Rule, Runs, read

Seed = Tensor | int | None  # of the dropout: from `draw_seed`, or a number
NAME = "a chunked computation"
_HEIGHTS = (32, 128)  # a low strip skips more hidden keys, and a high one launches fewer kernels


def draw_seed(q: Tensor, rule: Rule) -> Tensor:
    """From the device's generator, which programs seed and activation checkpointing rewinds."""
    if rule.dropout:
        return torch.randint(2**31 - 1, (2,), device=q.device)
    return torch.zeros(2, dtype=torch.int64, device=q.device)


def _generator(seed: Seed, rule: Rule, device: torch.device) -> torch.Generator | None:
    if not rule.dropout:
        return None
    if seed is None:
        raise RuntimeError("dropout needs the rng_state that the forward pass returned")
    if isinstance(seed, Tensor):
        high, low = read(seed, "the seed of its dropout")
        seed = high << 31 | low
    return torch.Generator(device).manual_seed(seed)


def _batches(
    rule: Rule, runs: Runs, by_query: list[Any], by_key: list[Tensor]
) -> Iterator[tuple[Rule, list[Any], list[Tensor]]]:
    if runs is None:
        yield rule, by_query, by_key
    for run in runs or ():
        queries = [None if tensor is None else run.of_queries(tensor) for tensor in by_query]
        yield rule.for_sequences(run.sequences), queries, [run.of_keys(tensor) for tensor in by_key]


class _Strips:
    """One batch. Scores are (batch, key heads, query heads of each * rows, columns)."""

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> None:
        self.q, self.rule, self.dtype = q, rule, wide(q.dtype)
        self.k, self.v = (t.transpose(1, 2).to(self.dtype).contiguous() for t in (k, v))
        self.band = rule.band(q.shape[1], k.shape[1])
        width = min(k.shape[1], self.band.highest - self.band.lowest + 1)
        height = MAX_SCORES // max(1, q.shape[0] * q.shape[2] * width)
        self.tiles = self.band.tiles(min(max(height, _HEIGHTS[0]), _HEIGHTS[1]))

    def take(self, by_query: Tensor, rows: slice) -> Tensor:
        strip = by_query[:, rows].transpose(1, 2).to(self.dtype)
        return strip.reshape(*self.k.shape[:2], -1, by_query.shape[-1])

    def per_head(self, strip: Tensor) -> Tensor:
        return strip.view(self.q.shape[0], self.q.shape[2], -1, strip.shape[-1])

    def put(self, by_query: Tensor, rows: slice, strip: Tensor) -> None:
        by_query[:, rows] = self.per_head(strip).transpose(1, 2)

    def scores(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor | None]:
        """Also the hyperbolic tangent that capped them, if one did."""
        rule, device, capped = self.rule, self.q.device, None
        scores = (self.take(self.q, rows) * rule.scale) @ self.k[:, :, columns].mT
        if rule.softcap:
            capped = scores.div_(rule.softcap).tanh_()
            scores = capped * rule.softcap
        per_head = self.per_head(scores)
        if rule.slopes is not None:
            own = torch.arange(rows.start, rows.stop, device=device) + rule.shift(*self.band[:2])
            distance = own[:, None] - torch.arange(columns.start, columns.stop, device=device)
            per_head.addcmul_(rule.slopes[:, :, None, None], distance.abs().float(), value=-1)
        if rule.bias is not None:
            per_head.add_(rule.bias[:, :, rows, columns])
        if (hidden := self.band.hidden(rows, columns, device)) is not None:
            per_head.masked_fill_(hidden, -math.inf)
        return scores, capped

    def dropout_factors(self, scores: Tensor, generator: torch.Generator) -> Tensor:
        kept = 1 - self.rule.dropout
        draws = torch.rand(
            scores.shape, generator=generator, device=scores.device, dtype=torch.float32
        )
        return draws.lt_(kept).div_(kept or 1)


def _finite(row_values: Tensor) -> Tensor:
    """A row that is all masked has an infinite maximum, and must give zeros."""
    return row_values.masked_fill(row_values.isinf(), 0)


def forward(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs, seed: Seed
) -> tuple[Tensor, Tensor]:
    """The result, and each query's log-sum-exp as (batch, heads, length): -inf with no key."""
    result = q.new_zeros(*q.shape[:3], v.shape[3])
    all_lse = q.new_full((*q.shape[:3], 1), -math.inf, dtype=wide(q.dtype))
    generator = _generator(seed, rule, q.device)
    batches = _batches(rule, runs, [q, result, all_lse], [k, v]) if result.numel() else ()
    with torch.no_grad(), without_autocast(q):
        for own_rule, (queries, out, lse), (keys, values) in batches:
            strips = _Strips(queries, keys, values, own_rule)
            for rows, columns in strips.tiles:
                weights, _ = strips.scores(rows, columns)
                highest = _finite(weights.amax(-1, keepdim=True))
                total = weights.sub_(highest).exp_().sum(-1, keepdim=True)
                strips.put(lse, rows, highest + total.log())
                if generator is not None:
                    weights *= strips.dropout_factors(weights, generator)
                # The highest score adds 1 to the total, so only an empty row's is clamped.
                strips.put(out, rows, (weights @ strips.v[:, :, columns]) / total.clamp_min(1))
    return result, all_lse[..., 0].transpose(1, 2).contiguous()


def backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor | None,
    rule: Rule,
    runs: Runs,
    seed: Seed,
    bias_grad: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of q, k and v. The bias's is added to `bias_grad`.

    `out` and `lse` may cover more keys than `k` holds, as they do in ring attention.
    """
    dq = q.new_zeros(q.shape)
    dk, dv = (t.new_zeros(t.shape, dtype=wide(t.dtype)) for t in (k, v))
    by_query = [q, grad, out, None if lse is None else lse.transpose(1, 2)[..., None], dq]
    generator = _generator(seed, rule, q.device)
    batches = _batches(rule, runs, by_query, [k, v, dk, dv]) if out.numel() else ()
    with torch.no_grad(), without_autocast(q):
        for own_rule, (queries, *rest), (keys, values, *sums) in batches:
            _add_gradients(
                _Strips(queries, keys, values, own_rule), rest, sums, generator, bias_grad
            )
    return dq, dk.to(k.dtype), dv.to(v.dtype)


def _add_gradients(
    strips: _Strips,
    by_query: list[Any],
    by_key: list[Tensor],
    generator: torch.Generator | None,
    bias_grad: Tensor | None,
) -> None:
    grad, out, lse, dq = by_query
    dk, dv = (tensor.transpose(1, 2) for tensor in by_key)
    scale = strips.rule.scale
    for rows, columns in strips.tiles:
        scores, capped = strips.scores(rows, columns)
        row_lse = scores.logsumexp(-1, keepdim=True) if lse is None else strips.take(lse, rows)
        weights = used = scores.sub_(_finite(row_lse)).exp_()
        upstream = strips.take(grad, rows)
        d_scores = upstream @ strips.v[:, :, columns].mT
        if generator is not None:
            factors = strips.dropout_factors(weights, generator)
            d_scores *= factors
            used = weights * factors
        dv[:, :, columns].add_(used.mT @ upstream)
        d_scores.sub_((upstream * strips.take(out, rows)).sum(-1, keepdim=True)).mul_(weights)
        if bias_grad is not None:
            tile = bias_grad[:, :, rows, columns]
            tile.add_(strips.per_head(d_scores).sum_to_size(tile.shape))
        if capped is not None:
            d_scores.mul_(capped.square_().neg_().add_(1))
        strips.put(dq, rows, (d_scores @ strips.k[:, :, columns]).mul_(scale))
        dk[:, :, columns].add_(d_scores.mT @ strips.take(strips.q, rows), alpha=scale)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Any, rule: Rule, runs: Runs, seed: Tensor
    ) -> Any:
        out, lse = forward(q, k, v, rule, runs, seed)
        ctx.save_for_backward(q, k, v, out, lse, seed, bias)
        ctx.rule, ctx.runs = rule._replace(bias=None), runs
        ctx.mark_non_differentiable(lse)
        return out, lse

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Any:
        q, k, v, out, lse, seed, bias = ctx.saved_tensors
        bias_grad = bias.new_zeros(bias.shape) if ctx.needs_input_grad[3] else None
        rule = ctx.rule._replace(bias=bias)
        grads = backward(grad, q, k, v, out, lse, rule, ctx.runs, seed, bias_grad)
        return *grads, bias_grad, None, None, None


def compute(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs, seed: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    seed = draw_seed(q, rule) if seed is None else seed
    return _Attention.apply(q, k, v, rule.bias, rule, runs, seed)


def signed_weights(
    q: Tensor, k: Tensor, rule: Rule, runs: Runs, seed: Seed, queries: int, keys: int
) -> Tensor:
    """The weights that `forward` used, over each row's largest, and negative where dropped.

    They are (sequences, heads, queries, keys), padded with zeros.
    """
    count = len(q) if runs is None else sum(run.size for run in runs)
    found = q.new_zeros(count, q.shape[2], queries, keys)
    generator = _generator(seed, rule, q.device)
    places = [slice(None)] if runs is None else [run.sequences for run in runs]
    batches = zip(places, _batches(rule, runs, [q], [k]), strict=True)
    with torch.no_grad(), without_autocast(q):
        for sequences, (own_rule, (own_q,), (own_k,)) in batches:
            strips = _Strips(own_q, own_k, own_k, own_rule)
            for rows, columns in strips.tiles:
                weights, _ = strips.scores(rows, columns)
                weights.sub_(_finite(weights.amax(-1, keepdim=True))).exp_()
                if generator is not None:
                    weights *= strips.dropout_factors(weights, generator).sign_().mul_(2).sub_(1)
                found[sequences, :, rows, columns] = strips.per_head(weights)
    return found
