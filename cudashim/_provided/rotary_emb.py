"""flash-attention's separately built rotary extension, which programs wrap in autograd."""

from __future__ import annotations

from torch import Tensor

from cudashim._ops.common import note, wide


def apply_rotary(
    x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, out1: Tensor, out2: Tensor, conj: bool
) -> None:
    """Turns each pair into the outputs, which may be the inputs. `conj` turns it back."""
    note("rotary_emb.apply_rotary")
    a, b, cos, sin = (t.detach().to(wide(x1.dtype)) for t in (x1, x2, cos, -sin if conj else sin))
    first, second = a * cos - b * sin, a * sin + b * cos
    out1.data.copy_(first)  # a kernel's write does not tell autograd
    out2.data.copy_(second)
