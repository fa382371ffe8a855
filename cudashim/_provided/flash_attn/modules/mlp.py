"""Two-layer perceptrons, plain and gated."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.nn import functional as F

from ..ops.activations import swiglu
from ..ops.fused_dense import FusedMLP as FusedMLP

if TYPE_CHECKING:
    import torch
    from torch.types import Device


class Mlp(nn.Module):
    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Any = F.gelu,
        bias1: bool = True,
        bias2: bool = True,
        return_residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        hidden = hidden_features or 4 * in_features
        self.fc1 = nn.Linear(in_features, hidden, bias1, device, dtype)
        self.activation, self.return_residual = activation, return_residual
        self.fc2 = nn.Linear(hidden, out_features or in_features, bias2, device, dtype)

    def forward(self, x: Tensor) -> Any:
        y = self.fc2(self.activation(self.fc1(x)))
        return (y, x) if self.return_residual else y


class GatedMlp(nn.Module):
    """The second half of the first layer is the gate."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Any = F.sigmoid,
        bias1: bool = True,
        bias2: bool = True,
        multiple_of: int = 128,
        return_residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        hidden = hidden_features or 8 * in_features // 3
        hidden += -hidden % multiple_of
        self.fc1 = nn.Linear(in_features, 2 * hidden, bias1, device, dtype)
        self.activation, self.return_residual = activation, return_residual
        self.fc2 = nn.Linear(hidden, out_features or in_features, bias2, device, dtype)

    def forward(self, x: Tensor) -> Any:
        signal, gate = self.fc1(x).chunk(2, -1)
        is_swiglu = self.activation is F.silu
        y = self.fc2(swiglu(gate, signal) if is_swiglu else signal * self.activation(gate))
        return (y, x) if self.return_residual else y
