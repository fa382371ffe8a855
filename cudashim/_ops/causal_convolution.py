"""A short depthwise convolution that sees only the past, computed in float32.

x is (batch, channels, length), and the weight is (channels, width).
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from .common import is_off_device, note, require, wide


def _check(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    require(not is_off_device(x), "Expected x.is_cuda() to be true, but got false")
    require(x.ndim == 3, "x must have shape (batch_size, dim, seqlen)")
    require(weight.ndim == 2 and len(weight) == x.shape[1], "weight must have shape (dim, width)")
    require(2 <= weight.shape[1] <= 4, "causal_conv1d only supports width between 2 and 4")
    require(bias is None or bias.shape == weight.shape[:1], "bias must have shape (dim)")


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sequences: Tensor | None,
    past: Tensor | None,
    silu: bool,
) -> tuple[Tensor, Tensor]:
    """The result, laid out as x is, and the last width - 1 inputs.

    `past` is the inputs before x. `sequences`, (batch, length), keeps packed sequences apart, and
    is negative at padding.
    """
    _check(x, weight, bias)
    note("causal_conv1d")
    length, reach, dtype = x.shape[2], weight.shape[1] - 1, wide(x.dtype)
    shape = (*x.shape[:2], reach)
    require(past is None or past.shape == shape, f"initial_states must have shape {shape}")
    inputs = F.pad(x, (reach, 0)) if past is None else torch.cat((past, x), 2)
    taps = weight.to(dtype)[:, :, None].unbind(1)
    out = (
        x * taps[reach] if bias is None else torch.addcmul(bias.to(dtype)[:, None], x, taps[reach])
    )
    earlier = None if sequences is None else F.pad(sequences, (reach, 0), value=-1)
    for shift in range(reach):
        shifted = inputs[..., shift : shift + length]
        if earlier is not None and sequences is not None:
            is_own = earlier[:, shift : shift + length] == sequences
            shifted = torch.where(is_own[:, None], shifted, 0)
        out = torch.addcmul(out, shifted, taps[shift])
    if silu:
        out = F.silu(out)
    if sequences is not None:
        out = torch.where(sequences[:, None] >= 0, out, 0)
    return torch.empty_like(x).copy_(out), inputs[..., length:]


def gradients(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sequences: Tensor | None,
    past: Tensor | None,
    silu: bool,
    upstream: tuple[Tensor, Tensor | None],
) -> list[Tensor | None]:
    """Of x, the weight, the bias and the past, from those of both of `convolve`'s results."""
    leaves = [None if t is None else t.detach().requires_grad_() for t in (x, weight, bias, past)]
    with torch.enable_grad():
        results = convolve(*leaves[:3], sequences, leaves[3], silu)  # type: ignore[call-arg, arg-type]
        given = [grad for grad in upstream if grad is not None]
        present = [leaf for leaf in leaves if leaf is not None]
        found = iter(torch.autograd.grad(results[: len(given)], present, given))
    return [None if leaf is None else next(found) for leaf in leaves]


@torch.no_grad()
def advance(
    x: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu: bool,
    lengths: Tensor | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    """Decode: convolve x after what `state` holds, and add x to the state in place.

    With `lengths` the state is a ring, written at that position. `rows` says which row of the state
    each of x has, and is negative for padding.
    """
    _check(x, weight, bias)
    size, reach = state.shape[2], weight.shape[1] - 1
    require(size >= reach, "conv_state must hold at least width - 1 positions")
    require(state.dtype == x.dtype, "conv_state must have the dtype of x")
    own = state if rows is None else state.index_select(0, rows.clamp_min(0))
    require(own.shape[:2] == x.shape[:2], "conv_state must have shape (batch, dim, state_len)")
    if lengths is None:
        past, updated = own[..., size - reach :], torch.cat((own, x), 2)[..., -size:]
    else:
        steps = torch.arange(-reach, x.shape[2], device=x.device)
        places = ((lengths[:, None] + steps) % size)[:, None].expand(-1, x.shape[1], -1)
        kept = min(size, x.shape[2])
        past = own.gather(2, places[..., :reach])
        updated = own.scatter(2, places[..., -kept:], x[..., -kept:])
    out = convolve(x, weight, bias, None, past, silu)[0]
    if rows is None:
        state.copy_(updated)
        return out
    # Without reading `rows` on the host: padding repeats the write of a row that is in use.
    is_used = rows >= 0
    order = torch.arange(len(rows), device=rows.device)
    sources = torch.where(is_used, order, is_used.int().argmax())
    updated = torch.where(is_used[:, None, None], updated, own)
    state[rows.clamp_min(0)[sources].long()] = updated[sources]
    return out.masked_fill_(~is_used[:, None, None], 0)
