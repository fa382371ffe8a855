"""xFormers' unbind differs from torch's only in saving a copy in the backward pass."""

from torch import Tensor


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    return x.unbind(dim)
