"""The SwiGLU perceptron."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from cudashim._ops import fused

_CALL = "xformers.ops.swiglu"


@dataclass(frozen=True)
class SwiGLUOp:
    """A choice among kernels that all compute the same."""

    NAME: str
    PACKED_WEIGHTS: bool = False


SwiGLUEagerOp = SwiGLUOp("eager")
SwiGLUFusedOp = SwiGLUOp("fused")
SwiGLUPackedFusedOp = SwiGLUOp("fused.p.cpp", PACKED_WEIGHTS=True)


def swiglu(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    w3: Tensor,
    b3: Tensor | None,
    *,
    op: SwiGLUOp | None = None,
) -> Tensor:
    if w1.ndim != 2 or w1.shape != w2.shape:
        raise ValueError(f"Invalid shapes for w1: {w1.shape} / w2: {w2.shape}")
    if w3.ndim != 2 or w3.shape[1] != len(w2):
        raise ValueError(f"Invalid shape for w3: {w3.shape}")
    for name, weight, bias in (("b1", w1, b1), ("b2", w2, b2), ("b3", w3, b3)):
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"Invalid shapes for {name}: {bias.shape}")
    return F.linear(fused.swiglu(_CALL, F.linear(x, w1, b1), F.linear(x, w2, b2)), w3, b3)


class SwiGLU(nn.Module):
    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.hidden_features = hidden = hidden_features or in_features
        self.out_features = out_features or in_features
        self.w12 = nn.Linear(in_features, 2 * hidden, bias) if _pack_weights else None
        if not _pack_weights:
            self.w1 = nn.Linear(in_features, hidden, bias)
            self.w2 = nn.Linear(in_features, hidden, bias)
        self.w3 = nn.Linear(hidden, self.out_features, bias)
        self.op: SwiGLUOp | None = None

    def forward(self, x: Tensor) -> Tensor:
        halves = (self.w1(x), self.w2(x)) if self.w12 is None else (self.w12(x),)
        return self.w3(fused.swiglu(_CALL, *halves))
