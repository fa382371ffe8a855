"""The convolution's state at the end of each packed sequence."""

from __future__ import annotations

import torch
from torch import Tensor


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """x is (tokens, dim). The result is (sequences, dim, state_len), with zeros before a start."""
    places = cu_seqlens[1:, None] + torch.arange(-state_len, 0, device=x.device)
    is_own = places >= cu_seqlens[:-1, None]
    return torch.where(is_own[..., None], x[places.clamp_min(0)], 0).mT
