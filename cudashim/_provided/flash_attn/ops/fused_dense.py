"""Dense layers. The checkpoint levels and heuristics choose among CUDA kernels with one result."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from cudashim._ops.common import note, refuse

from .activations import gelu_fwd, sqrelu_fwd

_ACTIVATIONS: dict[str, Any] = {"gelu_approx": gelu_fwd, "relu": F.relu, "sqrelu": sqrelu_fwd}


def _account(process_group: Any) -> None:
    call = "flash_attn.ops.fused_dense"
    if process_group is not None:
        refuse(
            call,
            "its tensor parallelism is not provided",
            "Pass no process_group, or use torch.distributed.tensor.parallel.",
        )
    note(call)


def fused_dense_func(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    return_residual: bool = False,
    process_group: Any = None,
    sequence_parallel: bool = True,
) -> Any:
    _account(process_group)
    y = F.linear(x, weight, bias)
    return (y, x) if return_residual else y


def fused_mlp_func(
    x: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    bias1: Tensor | None = None,
    bias2: Tensor | None = None,
    activation: str = "gelu_approx",
    save_pre_act: bool = True,
    return_residual: bool = False,
    checkpoint_lvl: int = 0,
    heuristic: int = 0,
    process_group: Any = None,
    sequence_parallel: bool = True,
) -> Any:
    assert activation in _ACTIVATIONS, f"activation must be one of {list(_ACTIVATIONS)}"
    _account(process_group)
    y = F.linear(_ACTIVATIONS[activation](F.linear(x, weight1, bias1)), weight2, bias2)
    return (y, x) if return_residual else y


class FusedDense(nn.Linear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        return_residual: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.return_residual = return_residual

    def forward(self, x: Tensor, process_group: Any = None) -> Any:  # type: ignore[override]
        return fused_dense_func(x, self.weight, self.bias, self.return_residual, process_group)


class FusedMLP(nn.Module):
    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        bias1: bool = True,
        bias2: bool = True,
        activation: str = "gelu_approx",
        return_residual: bool = False,
        checkpoint_lvl: int = 0,
        heuristic: Any = "auto",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        assert checkpoint_lvl in (0, 1, 2), "checkpoint_lvl must be 0, 1 or 2"
        assert activation in _ACTIVATIONS, f"activation must be one of {list(_ACTIVATIONS)}"
        super().__init__()
        self.activation, self.return_residual = activation, return_residual
        self.checkpoint_lvl, self.heuristic = checkpoint_lvl, heuristic
        hidden = hidden_features or 4 * in_features
        self.fc1 = nn.Linear(in_features, hidden, bias1, device, dtype)
        self.fc2 = nn.Linear(hidden, out_features or in_features, bias2, device, dtype)

    def forward(self, x: Tensor, process_group: Any = None) -> Any:
        parameters = (self.fc1.weight, self.fc2.weight, self.fc1.bias, self.fc2.bias)
        how = {"return_residual": self.return_residual, "process_group": process_group}
        return fused_mlp_func(x, *parameters, self.activation, **how)
