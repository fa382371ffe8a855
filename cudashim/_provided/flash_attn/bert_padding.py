"""Between a padded batch and its tokens laid end to end."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ._releases import is_before

_COUNTS_USED_TOKENS = not is_before("2.7")


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_put_((indices,), values)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return index_first_axis(input, indices), input


def _unpadded(hidden_states: Tensor, kept: Tensor, lengths: Tensor) -> tuple[Any, ...]:
    indices = kept.flatten().nonzero().flatten()
    starts = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    tokens = index_first_axis(hidden_states.flatten(0, 1), indices)
    return tokens, indices, starts, lengths.max().item()


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Any, ...]:
    """The tokens, their indices, the cumulative lengths, the longest and, from 2.7, the lengths."""
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    found = _unpadded(hidden_states, kept, kept.sum(-1, dtype=torch.int32))
    if not _COUNTS_USED_TOKENS:
        return found
    return *found, attention_mask.sum(-1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Any, ...]:
    """Each row of the mask lists the lengths of the sequences in that row, and then zeros."""
    listed = attention_mask_in_length
    kept = torch.arange(listed.shape[-1], device=listed.device) < listed.sum(-1, keepdim=True)
    return _unpadded(hidden_states, kept, listed[listed != 0])


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return padded.view(batch, seqlen, *padded.shape[1:])
