"""causal-conv1d's functions. x is (batch, dim, length), and the weight is (dim, width)."""

from __future__ import annotations

from torch import Tensor

from cudashim._ops.causal_convolution import advance, convolve


def _is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError("activation must be None, silu, or swish")
    return activation is not None


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    assert seq_idx is None or (initial_states is None and not return_final_states), (
        "With seq_idx, there are no initial or final states"
    )
    out, last = convolve(x, weight, bias, seq_idx, initial_states, _is_silu(activation))
    if not return_final_states:
        return out
    if final_states_out is None:
        return out, last.mT.clone().contiguous().mT  # with the channels last, as the kernel's is
    return out, final_states_out.copy_(last)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """x may lack the length, for one step."""
    how = (_is_silu(activation), cache_seqlens, conv_state_indices)
    steps = x[..., None] if x.ndim == 2 else x
    return advance(steps, conv_state, weight, bias, *how).view_as(x)
