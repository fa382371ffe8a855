"""A device's kernel is compared with float64 on the host, once for each kind of problem."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core import private, state, usage
from ..common import is_capturing
from . import chunked
from .problem import Packing, Route, Rule, Runs

_TOLERANCES = {torch.bfloat16: 0.04}  # of the error's norm, against the result's
_USUAL_TOLERANCE = 0.01  # float32 may be multiplied as TF32

_verdicts: dict[tuple[Any, ...], bool] = {}
state.on_reset(_verdicts.clear)


def is_sound(route: Route, q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    if q.is_cpu or q.is_meta:
        return True  # torch's own kernels
    queries, keys = q.shape[1], k.shape[1]
    if runs:
        queries, keys = sum(run.queries for run in runs), sum(run.keys for run in runs)
    surplus = (keys > queries) - (keys < queries)
    kind = (
        (route.name, q.device.type, q.dtype, q.shape[3], v.shape[3], q.shape[2] == k.shape[2]),
        (rule.left is None, rule.right and 1, rule.top_left, rule.bias is None, not rule.dropout),
        (surplus, not runs),
    )
    if kind not in _verdicts:
        if is_capturing():
            return False  # a comparison reads from the device
        with _apart_from_the_program():
            fault = _find_fault(route, q, k, v, rule, surplus, bool(runs))
        _verdicts[kind] = fault is None
        if fault:
            usage.warn_once(
                f"{route.name} failed its check on {q.device.type} ({fault}). Attention of this "
                "kind takes another route, which may be slower.",
                key=route.name,
            )
    return _verdicts[kind]


@contextlib.contextmanager
def _apart_from_the_program() -> Iterator[None]:
    """Activation checkpointing would count the check's tensors, and then miss them.

    Leaving inference mode also turns autograd back on inside the compiled operator.
    """
    keep = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        keep,
        private.disable_current_modes(),
        private.DisableAutocast(),
        private.DisableTorchFunction(),
    ):
        yield


def _find_fault(
    route: Route, q: Tensor, k: Tensor, v: Tensor, like: Rule, surplus: int, packed: bool
) -> str | None:
    q_lengths = [40, 24] if packed else [40]
    k_lengths = [length + 8 * surplus for length in q_lengths]
    batch, queries, keys = 1 if packed else 2, sum(q_lengths), sum(k_lengths)
    starts = ([0, *itertools.accumulate(lengths)] for lengths in (q_lengths, k_lengths))
    runs = Packing(*starts).runs(queries, keys) if packed else None
    key_heads = 4 if q.shape[2] == k.shape[2] else 2
    generator = torch.Generator("cpu").manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu").to(q.dtype)

    inputs = [
        draw(batch, queries, 4, q.shape[3]),
        draw(batch, keys, key_heads, q.shape[3]),
        draw(batch, keys, key_heads, v.shape[3]),
    ]
    upstream = draw(batch, queries, 4, v.shape[3])
    bias = None if like.bias is None else draw(batch, 4, queries, keys)
    # Not the default scale, and limits wide enough for every query to see a key.
    left, right = None if like.left is None else 9, like.right and 10
    rule = Rule(1.3 * q.shape[3] ** -0.5, left, right, like.top_left, bias=bias)
    a, b, c = (t.double().requires_grad_() for t in inputs)
    out = chunked.compute(a, b, c, rule, runs)[0]
    wanted = [out, *torch.autograd.grad(out, (a, b, c), upstream.double())]
    try:
        rule = rule._replace(bias=None if bias is None else bias.to(q.device))
        a, b, c = (t.to(q.device).requires_grad_() for t in inputs)
        out = route.compute(a, b, c, rule, runs)
        results = [out, *torch.autograd.grad(out, (a, b, c), upstream.to(q.device))]
        for name, got, want in zip(("result", "dq", "dk", "dv"), results, wanted, strict=True):
            error = ((got.detach().cpu().double() - want).norm() / want.norm()).item()
            if not error <= _TOLERANCES.get(q.dtype, _USUAL_TOLERANCE):
                return f"its {name} is {error:.0%} away from the reference"
        if like.dropout and not _drops_out(route, a, b, torch.ones_like(c), rule, runs):
            return "its dropout is missing or wrongly scaled"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line}"
    return None


def _drops_out(route: Route, q: Tensor, k: Tensor, ones: Tensor, rule: Rule, runs: Runs) -> bool:
    """Where every value is 1, dropout makes the results scatter around 1."""
    backend = state.bound()
    index = backend.index_of(q.device) or 0
    before = backend.get_rng_state(index)
    try:
        out = route.compute(q, k, ones, rule._replace(dropout=0.25), runs).detach().cpu().float()
    finally:
        backend.set_rng_state(before, index)
    return abs(out.mean().item() - 1) < 0.1 and out.std().item() > 0.03
