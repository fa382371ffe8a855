"""Mamba's selective scan: state = exp(delta * A) * state + delta * B * u, and out = C . state.

It works through the length in blocks, and keeps only the state between two. The backward pass
computes each block again, so no tensor has the states of every position.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .common import without_autocast

_STATES_AT_ONCE = 1 << 20  # elements
_LENGTHS = (32, 512)  # of a block: the states between shorter ones would outgrow the input


class Inputs(NamedTuple):
    u: Tensor  # (batch, channels, length)
    delta: Tensor  # likewise
    A: Tensor  # (channels, states), real or complex
    # Each is like A, or (batch, groups, states, length); then, if A is complex, in real pairs.
    B: Tensor
    C: Tensor
    D: Tensor | None  # (channels)
    z: Tensor | None  # the gate, like u
    delta_bias: Tensor | None  # (channels)


class _Recurrence(torch.autograd.Function):
    """states[t] = decays[t] * states[t - 1] + inflows[t], with one operator for each step."""

    @staticmethod
    def forward(ctx: Any, decays: Tensor, inflows: Tensor, start: Tensor) -> Tensor:
        states, previous = inflows.clone(memory_format=torch.contiguous_format), start
        for decay, state in zip(decays.unbind(), states.unbind(), strict=True):
            previous = state.addcmul_(decay, previous)
        ctx.save_for_backward(decays, states, start)
        return states

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        decays, states, start = (tensor.conj().resolve_conj() for tensor in ctx.saved_tensors)
        totals = grad.clone(memory_format=torch.contiguous_format)
        steps, factors = totals.unbind(), decays.unbind()
        for t in reversed(range(len(steps) - 1)):
            steps[t].addcmul_(factors[t + 1], steps[t + 1])
        return totals * torch.cat((start[None], states[:-1])), totals, factors[0] * steps[0]


def _blocks(given: Inputs) -> list[slice]:
    length = given.u.shape[2]
    size = _STATES_AT_ONCE // max(1, len(given.u) * given.A.numel())
    size = min(max(size, _LENGTHS[0]), _LENGTHS[1])
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def _parts(whole: Inputs, block: slice) -> Iterator[Tensor | None]:
    """What the block has of each tensor: its positions, or all of one that has no length."""
    pairs = slice(2 * block.start, 2 * block.stop) if whole.A.is_complex() else block
    for tensor in whole:
        if tensor is None or tensor.ndim < 3:
            yield tensor
        else:
            yield tensor[..., pairs if tensor.ndim == 4 else block]


def _by_group(states: Tensor, factor: Tensor, A: Tensor) -> Tensor:
    """(length, batch, channels, states or 1), times B or C."""
    if factor.ndim == 2:
        return states * factor
    factor = factor.float()
    if A.is_complex():
        factor = torch.complex(factor[..., 0::2], factor[..., 1::2])
    factor = factor.permute(3, 0, 1, 2).contiguous()[:, :, :, None]
    return (states.unflatten(2, (factor.shape[2], -1)) * factor).flatten(2, 3)


def _block(given: Inputs, softplus: bool, start: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """In float32: the result, the result after the gate, and the last state."""
    u, delta = given.u.float(), given.delta.float()
    if given.delta_bias is not None:
        delta = delta + given.delta_bias[:, None]
    if softplus:
        delta = F.softplus(delta)
    steps, inputs = (t.permute(2, 0, 1).contiguous()[..., None] for t in (delta, delta * u))
    inflows = _by_group(inputs, given.B, given.A)
    states = _Recurrence.apply((steps * given.A).exp(), inflows, start)
    out = _by_group(states, given.C, given.A).sum(-1).permute(1, 2, 0)
    if out.is_complex():
        out = 2 * out.real  # each state stands for itself and its conjugate
    if given.D is not None:
        out = out + u * given.D[:, None]
    return out, out if given.z is None else out * F.silu(given.z.float()), states[-1]


@torch.no_grad()
def forward(given: Inputs, softplus: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the result after the gate, and the state after each block.

    The last is (batch, channels, blocks, states).
    """
    blocks = _blocks(given)
    out = torch.empty_like(given.delta)
    gated = out if given.z is None else torch.empty_like(given.z)
    ends = given.A.new_empty(*given.u.shape[:2], len(blocks), given.A.shape[1])
    state = given.A.new_zeros(len(given.u), *given.A.shape)
    with without_autocast(given.u):
        for index, block in enumerate(blocks):
            part = Inputs._make(_parts(given, block))
            out[..., block], gated[..., block], state = _block(part, softplus, state)
            ends[:, :, index] = state
    return out, gated, ends


@torch.no_grad()
def backward(given: Inputs, softplus: bool, ends: Tensor, grad: Tensor) -> Inputs:
    """The gradient of each input, from that of the result after the gate."""
    totals = Inputs._make(None if t is None else torch.zeros_like(t) for t in given)
    state_grad = torch.zeros_like(ends[:, :, 0])
    for index, block in reversed(list(enumerate(_blocks(given)))):
        start = ends[:, :, index - 1] if index else torch.zeros_like(state_grad)
        parts = (start, *_parts(given, block))
        leaves = [None if t is None else t.detach().requires_grad_() for t in parts]
        with torch.enable_grad(), without_autocast(given.u):
            _, *results = _block(Inputs._make(leaves[1:]), softplus, leaves[0])  # type: ignore[arg-type]
            present = [leaf for leaf in leaves if leaf is not None]
            upstream = grad[..., block].float(), state_grad
            state_grad, *found = torch.autograd.grad(results, present, upstream)
        targets = (total for total in _parts(totals, block) if total is not None)
        for target, part in zip(targets, found, strict=True):
            target.add_(part)
    return totals
