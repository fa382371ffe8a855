"""Operators that torch sends to accelerators only, so that they have no CPU kernel to borrow."""

from __future__ import annotations

import torch
from torch import Tensor

from . import recurrent

_library: torch.library.Library  # its kernels live as long as it does


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _thnn_fused_lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    i, f, g, o = (_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


def _thnn_fused_lstm_cell_backward_impl(
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    cx: Tensor,
    cy: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    i, f, g, o = workspace.chunk(4, 1)
    grad_hy = torch.zeros_like(cy) if grad_hy is None else grad_hy
    squashed = cy.tanh()
    grad_c = _biased(grad_hy * o * (1 - squashed**2), grad_cy)
    parts = grad_c * g * i * (1 - i), grad_c * cx * f * (1 - f), grad_c * i * (1 - g**2)
    grad_gates = torch.cat([*parts, grad_hy * squashed * o * (1 - o)], 1)
    return grad_gates, grad_c * f, grad_gates.sum(0) if has_bias else None


def _thnn_fused_gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    input_r, input_z, input_n = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_r, hidden_z, hidden_n = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    return n + z * (hx - n), torch.cat([r, z, n, hx, hidden_n], 1)


def _thnn_fused_gru_cell_backward(
    grad_hy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    r, z, n, hx, hidden_n = workspace.chunk(5, 1)
    grad_n = grad_hy * (1 - z) * (1 - n**2)
    grad_r, grad_z = grad_n * hidden_n * r * (1 - r), grad_hy * (hx - n) * z * (1 - z)
    grad_input, grad_hidden = (
        torch.cat([grad_r, grad_z, grad_n], 1),
        torch.cat([grad_r, grad_z, grad_n * r], 1),
    )
    biases = (grad_input.sum(0), grad_hidden.sum(0)) if has_bias else (None, None)
    return grad_input, grad_hidden, grad_hy * z, *biases


def register() -> None:
    global _library
    _library = torch.library.Library("aten", "IMPL")
    cells = _thnn_fused_lstm_cell, _thnn_fused_lstm_cell_backward_impl, _thnn_fused_gru_cell
    for kernel in (*cells, _thnn_fused_gru_cell_backward):
        _library.impl(kernel.__name__, kernel, "PrivateUse1")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        _library.impl("lstm.input", recurrent.lstm, key)
