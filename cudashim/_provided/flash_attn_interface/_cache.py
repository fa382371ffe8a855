"""FlashAttention 3 over a key-value cache. What version 2 lacks is done a sequence at a time."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from cudashim._ops.attention import cache as caching
from cudashim._ops.attention.cache import Cache, Rotary
from cudashim._ops.attention.problem import read

from ._problem import Problem


def _sequences(tensor: Tensor, starts: Tensor | None) -> list[Tensor]:
    """Each as a batch of one."""
    if starts is None:
        return list(tensor.split(1))
    edges = itertools.pairwise(read(starts, "sequence lengths"))
    return [tensor[None, start:end] for start, end in edges]


@torch.no_grad()
def step(
    problem: Problem,
    new: tuple[Tensor, Tensor] | None,
    cache: Cache,
    rotary: Rotary | None,
    q_starts: Tensor | None,
    new_starts: Tensor | None,
    with_lse: bool,
) -> tuple[Tensor, ...]:
    problem.check()
    call, rule = problem.call, problem.rule
    is_ragged = q_starts is not None or new_starts is not None
    if not (is_ragged or problem.chunk or problem.qv is not None or problem.q.itemsize == 1):
        return caching.step(call, problem.q, new, cache, rule, rotary, with_lse)
    ordered = rule.left is not None or rule.right is not None or problem.chunk > 0
    added = [_sequences(tensor, new_starts) for tensor in new or ()]
    extra = None if problem.qv is None else _sequences(problem.qv, q_starts)
    results = []
    for row, q in enumerate(_sequences(problem.q, q_starts)):
        own, one = cache.only(row), slice(row, row + 1)
        (end,) = own.check_room(added[0][row].shape[1] if added else 0)
        if added:
            turn = rotary
            if rotary is not None and rotary.first is not None:
                turn = rotary._replace(first=rotary.first[one])
            q = own.append(call, q, added[0][row], added[1][row], turn, ordered)
        k, v = own.read(slice(1), 0 if own.starts is None else int(own.starts), end)
        descales = tuple(None if each is None else each[one] for each in problem.descales)
        alone = problem._replace(q=q, k=k, v=v, qv=extra and extra[row], descales=descales)  # type: ignore[arg-type]
        results.append(alone.solve(with_lse))
    outs, *lses = zip(*results, strict=True)
    if q_starts is None:
        return torch.cat(outs), *map(torch.cat, lses)
    unused = len(problem.q) - sum(out.shape[1] for out in outs)
    out = torch.nn.functional.pad(torch.cat(outs, 1)[0], (0, 0, 0, 0, 0, unused))
    return out, *(torch.nn.functional.pad(torch.cat(each, 2)[0], (0, unused)) for each in lses)
