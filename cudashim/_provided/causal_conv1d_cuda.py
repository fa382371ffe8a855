"""causal-conv1d's compiled extension, which Mamba called directly until 2.2.4.

Its parameters changed four times, and each release of Mamba needs one form. The number of
arguments tells them apart, so every form is served, whichever version is claimed.
"""

from __future__ import annotations

from typing import Any

from causal_conv1d import cpp_functions
from torch import Tensor


def causal_conv1d_fwd(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor | None:
    *middle, silu = rest
    out = middle.pop(2) if len(middle) == 4 else None  # from 1.5.1 the caller allocates
    seq_idx, initial_states, final_states_out = (*middle, None, None, None)[:3]
    found = cpp_functions.causal_conv1d_fwd_function(
        x, weight, bias, seq_idx, initial_states, final_states_out, silu
    )
    return found if out is None else _store([out], [found])


def causal_conv1d_bwd(
    x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, *rest: Any
) -> tuple[Tensor | None, ...] | None:
    backward = cpp_functions.causal_conv1d_bwd_function
    *middle, silu = rest
    if len(middle) <= 2:  # 1.0 has only dx, and 1.1 puts seq_idx before it
        seq_idx, dx = (None, *middle)[-2:]
        return backward(x, weight, bias, dout, seq_idx, None, None, dx, False, silu)[:3]
    if len(middle) == 5:
        return backward(x, weight, bias, dout, *rest)
    seq_idx, initial_states, dfinal_states, dx, *targets = middle
    found = backward(x, weight, bias, dout, seq_idx, initial_states, dfinal_states, dx, True, silu)
    return _store(targets, found[1:])


def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor | None:
    out, how = (rest[0], rest[1:]) if len(rest) == 4 else (None, rest)
    steps = x[..., None] if x.ndim == 2 else x
    found = cpp_functions.causal_conv1d_update_function(steps, conv_state, weight, bias, *how)
    return found.view_as(x) if out is None else _store([out], [found])


def _store(targets: Any, results: Any) -> Any:
    for target, result in zip(targets, results, strict=True):
        if target is not None:
            target.detach().copy_(result)
