"""The small problem by which an attention kernel earns trust. It has the real one's traits."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core import state
from .. import trust
from ..common import is_training
from . import chunked
from .problem import Packing, Route, Rule, Runs

_DROPOUT = 0.25
_Attend = Callable[..., Tensor]
_Inputs = tuple[Tensor, Tensor, Tensor, Tensor | None]  # q, k, v and a bias


class Kind(NamedTuple):
    """What a kernel may treat differently, and so is checked apart."""

    device: torch.device
    dtype: torch.dtype
    dim: int
    value_dim: int
    is_grouped: bool
    has_usual_scale: bool
    has_left: bool
    right: int | None  # 1 stands for every limit above 0
    top_left: bool
    has_bias: bool
    has_dropout: bool
    is_training: bool
    surplus: int  # of keys over queries: its sign
    is_packed: bool
    has_even_queries: bool  # every packed sequence has as many

    def gradients(self) -> dict[str, int]:
        return {"dq": 0, "dk": 1, "dv": 2} if self.is_training else {}


def kind_of(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Kind:
    queries, keys = q.shape[1], k.shape[1]
    return Kind(
        q.device,
        q.dtype,
        q.shape[3],
        v.shape[3],
        q.shape[2] != k.shape[2],
        rule.has_usual_scale(q.shape[3]),
        rule.left is not None,
        rule.right and 1,
        rule.top_left,
        rule.bias is not None,
        rule.dropout > 0,
        is_training(q, k, v),
        (keys > queries) - (keys < queries),
        bool(runs),
        len({run.queries for run in runs or ()}) == 1,
    )


def is_sound(route: Route, kind: Kind) -> bool:
    if kind.device.type in ("cpu", "meta"):
        return True  # torch's own kernels
    return trust.is_sound(route.name, kind, functools.partial(_find_fault, route, kind))


def examine(route: Route, kind: Kind) -> None:
    trust.examine(route.name, kind, functools.partial(_find_fault, route, kind))


def _find_fault(route: Route, kind: Kind) -> str | None:
    q_lengths = [40, 40 if kind.has_even_queries else 24] if kind.is_packed else [40]
    k_lengths = [length + 8 * kind.surplus for length in q_lengths]
    if kind.has_even_queries and kind.surplus:
        k_lengths[0] += 4 * kind.surplus
    batch, queries, keys = 1 if kind.is_packed else 2, sum(q_lengths), sum(k_lengths)
    starts = ([0, *itertools.accumulate(lengths)] for lengths in (q_lengths, k_lengths))
    runs = Packing(*starts).runs(queries, keys) if kind.is_packed else None
    key_heads = 2 if kind.is_grouped else 4
    q = trust.draw(kind.dtype, batch, queries, 4, kind.dim, seed=1)
    k = trust.draw(kind.dtype, batch, keys, key_heads, kind.dim, seed=2)
    v = trust.draw(kind.dtype, batch, keys, key_heads, kind.value_dim, seed=3)
    bias = trust.draw(kind.dtype, batch, 4, queries, keys, seed=4) if kind.has_bias else None
    scale = kind.dim**-0.5 * (1 if kind.has_usual_scale else 1.3)
    # Limits wide enough for every query to see a key.
    rule = Rule(scale, 13 if kind.has_left else None, kind.right and 14, kind.top_left)

    def kernel(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, p: float = 0.0) -> Tensor:
        return route.compute(q, k, v, rule._replace(bias=bias, dropout=p), runs)

    def reference(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        return chunked.compute(q, k, v, rule._replace(bias=bias), runs)[0]

    inputs = (q, k, v, bias)
    fault = trust.compare(kernel, reference, inputs, kind.device, kind.gradients())
    if fault or not kind.has_dropout:
        return fault
    return _find_dropout_fault(functools.partial(kernel, p=_DROPOUT), reference, inputs, kind)


def _weights(attend: _Attend, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    """The attention weights, as (batch, queries, heads, keys), read with one-hot values."""
    keys, dim = v.shape[1], v.shape[3]
    ones = torch.eye(keys, keys + -keys % dim, dtype=v.dtype, device="cpu")
    values = (part[None, :, None].expand(v.shape).contiguous() for part in ones.split(dim, 1))
    return torch.cat([attend(q, k, part.to(v.device), bias) for part in values], 3)[..., :keys]


def _find_dropout_fault(
    kernel: _Attend, reference: _Attend, inputs: _Inputs, kind: Kind
) -> str | None:
    """The mask is the kernel's own, so it is read from the kernel and given to the reference."""

    def dropping(*given: Tensor | None) -> Tensor:
        with _same_draws(kind.device):
            return kernel(*given)

    def masked(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        used = _weights(reference, q, k, v, bias) * kept / (1 - _DROPOUT)
        return torch.einsum("bihj,bjhd->bihd", used, v.repeat_interleave(4 // v.shape[2], 2))

    q, k, v = (tensor.to(kind.device) for tensor in inputs[:3])
    bias = None if inputs[3] is None else inputs[3].to(kind.device)
    kept = _weights(dropping, q, k, v, bias).cpu() != 0
    share = kept[_weights(reference, *inputs) > 1e-3].double().mean().item()
    if abs(share - (1 - _DROPOUT)) > 0.05:
        return "its dropout is missing, or drops another share"
    fault = trust.compare(dropping, masked, inputs, kind.device, kind.gradients())
    return fault and f"under dropout, {fault}"


@contextlib.contextmanager
def _same_draws(device: torch.device) -> Iterator[None]:
    """Rewind the device's generator afterwards: the next call, or the program, draws the same."""
    backend = state.bound()
    index = backend.index_of(device) or 0
    before = backend.get_rng_state(index)
    try:
        yield
    finally:
        backend.set_rng_state(before, index)
