"""The vendor's fused kernel, else SDPA, else the chunked computation."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core import state
from ..common import is_capturing, is_training, note, without_autocast
from . import chunked, compiled, probe, sdpa, shortcuts, vendors
from .problem import Packing, Rule, Run, Runs

_MAX_PACKED_MASK = 1 << 27  # elements


def attend(
    call: str, q: Tensor, k: Tensor, v: Tensor, rule: Rule, packing: Packing | None = None
) -> Tensor:
    """A contiguous result. `call` is the name under which the report lists the route."""
    if torch.compiler.is_compiling():
        return compiled.attend(call, q, k, v, rule, packing)
    if q.stride(3) != 1 or k.stride(3) != 1 or v.stride(3) != 1:
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    key = shortcuts.key_for(q, k, v, rule) if packing is None else None
    if key is not None and (out := shortcuts.take(key, q, k, v, rule)) is not None:
        if state.recording:
            note(call, sdpa.ROUTE.name)
        return out.contiguous()
    taken: set[str] = set()
    with without_autocast(q):
        if packing is None:
            out = _batch(q, k, v, rule, taken)
        elif is_capturing() and _fits_one_mask(q, k, rule, packing):
            out = _by_one_mask(q, k, v, rule, packing, taken)
        else:
            out = _packed(q, k, v, rule, packing.runs(q.shape[1], k.shape[1]), taken)
    if key is not None and taken == {sdpa.ROUTE.name} and not (q.is_meta or is_capturing()):
        shortcuts.remember(key, q, k, v, rule)
    for route in taken:
        note(call, route)
    return out.contiguous()


def attend_with_lse(
    call: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rule: Rule,
    packing: Packing | None = None,
    seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Also the log-sum-exp, which no other route gives through a public interface."""
    note(call, chunked.NAME)
    runs = None if packing is None else packing.runs(q.shape[1], k.shape[1])
    return chunked.compute(q, k, v, rule, runs, seed)


def _by_kernel(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs, taken: set[str]
) -> Tensor | None:
    if rule.deterministic and is_training(q, k, v) and not _repeats_its_gradients(q):
        return None
    kind = probe.kind_of(q, k, v, rule, runs)
    candidates = (
        route
        for route in (*vendors.routes_for(kind.device.type), sdpa.ROUTE)
        if route.accepts(q, k, v, rule, runs)
    )
    for route in candidates:
        if (route.is_capturable or not is_capturing()) and probe.is_sound(route, kind):
            if not route.is_capturable and (understudy := next(candidates, None)):
                probe.examine(understudy, kind)  # now, since nothing can be checked in a graph
            taken.add(route.name)
            return route.compute(q, k, v, rule, runs)
    return None


def _repeats_its_gradients(q: Tensor) -> bool:
    """A device's fused backward pass may add in any order."""
    return q.is_cpu or torch.are_deterministic_algorithms_enabled()


def _batch(q: Tensor, k: Tensor, v: Tensor, rule: Rule, taken: set[str]) -> Tensor:
    queries, keys = q.shape[1], k.shape[1]
    before = after = 0
    is_usual = rule.left is None and (rule.right is None or (rule.right == 0 and queries == keys))
    if not is_usual:
        # Kernels disagree on a query that sees no key, so none is given one. The cuts fall on the
        # side away from the corner where queries and keys are aligned, so the rule still holds.
        band = rule.band(queries, keys)
        rows = band.rows()
        columns = band.columns(rows)
        if rows.start < rows.stop and (rows, columns) != (slice(0, queries), slice(0, keys)):
            q, k, v = q[:, rows], k[:, columns], v[:, columns]
            before, after = rows.start, queries - rows.stop
            if rule.bias is not None:
                rule = rule._replace(bias=rule.bias[:, :, rows, columns])
        rule = rule.loosened(q.shape[1], k.shape[1])
    out = _by_kernel(q, k, v, rule, None, taken) if q.numel() and v.numel() else None
    if out is None:
        taken.add(chunked.NAME)
        out = chunked.compute(q, k, v, rule, None)[0]
    return F.pad(out, (0, 0, 0, 0, before, after)) if before or after else out


def _packed(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: list[Run], taken: set[str]
) -> Tensor:
    if not runs:
        return chunked.compute(q, k, v, rule, runs)[0]
    q_sizes = [run.size * run.queries for run in runs]
    k_sizes = [run.size * run.keys for run in runs]
    k_starts = [run.k_start for run in runs]
    gapless = not any(_gaps(k_starts, k_sizes, k.shape[1]))
    whole = gapless and sum(q_sizes) == q.shape[1]
    sees_all = rule.left is None and rule.right is None
    all_see = all(run.queries and run.keys >= (1 if sees_all else run.queries) for run in runs)
    if whole and len(runs) > 1 and all_see:
        if (out := _by_kernel(q, k, v, rule, runs, taken)) is not None:
            return out
    before = runs[0].q_start
    after = q.shape[1] - before - sum(q_sizes)
    q_parts = _cut(q, [run.q_start for run in runs], q_sizes)
    k_parts, v_parts = (_cut(t, k_starts, k_sizes) for t in (k, v))
    results = []
    for run, a, b, c in zip(runs, q_parts, k_parts, v_parts, strict=True):
        if run.size > 1:
            a = a.view(run.size, run.queries, *a.shape[2:])
            b, c = (t.view(run.size, run.keys, *t.shape[2:]) for t in (b, c))
        out = _batch(a, b, c, rule.for_sequences(run.sequences), taken)
        results.append(out.flatten(0, 1)[None] if run.size > 1 else out)
    out = results[0] if len(results) == 1 else torch.cat(results, 1)
    return F.pad(out, (0, 0, 0, 0, before, after)) if before or after else out


def _fits_one_mask(q: Tensor, k: Tensor, rule: Rule, packing: Packing) -> bool:
    is_small = q.shape[1] * k.shape[1] <= _MAX_PACKED_MASK
    return is_small and rule.slopes is None and packing.is_on_device()


def _by_one_mask(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, packing: Packing, taken: set[str]
) -> Tensor:
    """For a graph, which is replayed with other lengths and so cannot read them on the host."""
    seen = packing.seen(rule, q.shape[1], k.shape[1])
    sees_none, unused = ~seen.any(1, keepdim=True), ~seen.any(0)[:, None, None]
    # Unused keys may hold NaN, and some kernels give NaN for a query that sees nothing.
    k, v = k.masked_fill(unused, 0), v.masked_fill(unused, 0)
    bias = q.new_zeros(seen.shape).masked_fill_(~(seen | sees_none), -torch.inf)
    masked = rule._replace(left=None, right=None, bias=bias[None, None])
    return _batch(q, k, v, masked, taken).masked_fill(sees_none[..., None], 0)


def _gaps(starts: list[int], sizes: list[int], length: int) -> list[int]:
    """Before each span, and after the last."""
    ends = [0, *(start + size for start, size in zip(starts, sizes, strict=True))]
    return [start - end for start, end in zip([*starts, length], ends, strict=True)]


def _cut(packed: Tensor, starts: list[int], sizes: list[int]) -> list[Tensor]:
    """By one split where spans do not overlap: each slice would get a full-size gradient."""
    gaps = _gaps(starts, sizes, packed.shape[1])
    if not any(gaps):
        return [packed] if len(sizes) == 1 else list(packed.split_with_sizes(sizes, 1))
    if min(gaps) < 0:
        return [packed.narrow(1, *span) for span in zip(starts, sizes, strict=True)]
    pieces = [size for pair in zip(gaps, sizes, strict=False) for size in pair]
    return list(packed.split([*pieces, gaps[-1]], 1)[1::2])


compiled.register(attend)
