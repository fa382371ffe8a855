"""The indexing that stochastic depth needs."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cudashim._ops.common import note, wide


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    """In place: `input[index] += alpha * scaling * source`."""
    note("xformers.ops.scaled_index_add")
    if scaling is None:
        return input.index_add_(0, index, source.to(input.dtype), alpha=alpha)
    scaled = source.to(wide(source.dtype)) * scaling * alpha  # rounded once, as by the kernel
    return input.index_add_(0, index, scaled.to(input.dtype))


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """The chosen rows of each matrix, flattened and joined."""
    note("xformers.ops.index_select_cat")
    pairs = zip(sources, indices, strict=True)
    return torch.cat([source.index_select(0, index).flatten() for source, index in pairs])
