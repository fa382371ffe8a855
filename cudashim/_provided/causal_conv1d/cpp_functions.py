"""The passes that Mamba calls from its own autograd functions."""

from __future__ import annotations

import torch
from torch import Tensor

from cudashim._ops.causal_convolution import advance, convolve, gradients


@torch.no_grad()
def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    out, last = convolve(x, weight, bias, seq_idx, initial_states, silu_activation)
    if final_states_out is not None:
        final_states_out.copy_(last)
    return out


@torch.no_grad()
def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Tensor | None, ...]:
    """The gradients of x, the weight, the bias and the initial states."""
    given = (x, weight, bias, seq_idx, initial_states, silu_activation)
    found, dweight, dbias, dinitial = gradients(*given, (dout, dfinal_states))
    assert found is not None
    dx = torch.empty_like(x) if dx is None else dx
    return dx.copy_(found), dweight, dbias, dinitial if return_dinitial_states else None


causal_conv1d_update_function = advance
