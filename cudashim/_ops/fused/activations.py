"""SwiGLU's gate."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from ..common import note
from .routing import Operation, by_kernel, like


def _plain(gate: Tensor, signal: Tensor | None) -> Tensor:
    if signal is None:
        gate, signal = gate.chunk(2, -1)
    return (F.silu(gate) * signal).to(gate.dtype)


def _sample(gate: Tensor, signal: Tensor | None) -> Sequence[object]:
    shape = (*(2, 3, 1, 1, 1, 1, 1, 1)[: gate.ndim - 1], gate.shape[-1])
    return like(gate, *shape, seed=1), like(signal, *shape, seed=2)


_SWIGLU = Operation("swiglu", _plain, _sample, {"dgate": 0, "dsignal": 1})


def swiglu(call: str, gate: Tensor, signal: Tensor | None = None) -> Tensor:
    """silu(gate) * signal. With no signal, that is the second half of `gate`'s last dimension."""
    if signal is None or (signal.shape, signal.dtype) == (gate.shape, gate.dtype):
        if (out := by_kernel(call, _SWIGLU, gate, signal)) is not None:
            return out
    note(call)
    return _plain(gate, signal)
