"""The indexing that stochastic depth needs."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cudashim._ops.common import note


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    """In place: `input[index] += alpha * scaling * source`."""
    note("xformers.ops.scaled_index_add")
    scaled = source if scaling is None else source * scaling
    return input.index_add_(0, index, scaled.to(input.dtype), alpha=alpha)


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """The chosen rows of each matrix, flattened and joined."""
    note("xformers.ops.index_select_cat")
    pairs = zip(sources, indices, strict=True)
    return torch.cat([source.index_select(0, index).flatten() for source, index in pairs])
