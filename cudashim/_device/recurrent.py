"""`nn.LSTM` on oneDNN's whole-sequence kernel, which torch itself takes only for host tensors."""

from __future__ import annotations

import torch
from torch import Tensor

from . import runtime

_LSTM_MODE = 2  # ideep::rnn_kind::LSTM
_WIDENED = (torch.float32, torch.float16, torch.bfloat16)


def _fused_dtype(input: Tensor, state: list[Tensor], weights: list[Tensor]) -> torch.dtype | None:
    """The dtype of the results, or None if the call is one for torch's step-by-step code.

    A program turns cuDNN off to get that code, which alone has forward-mode derivatives.
    """
    tensors = [input, *state, *weights]
    is_plain = all(type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors)
    projects = len(state) != 2 or state[0].shape != state[1].shape
    is_on = torch.backends.mkldnn.is_available() and torch._C._get_mkldnn_enabled()
    if not (is_plain and is_on and torch._C._get_cudnn_enabled()) or projects or not input.numel():
        return None
    dtypes = {tensor.dtype for tensor in tensors}
    if not dtypes.issubset(_WIDENED) or torch._C._are_functorch_transforms_active():
        return None
    if torch.is_autocast_enabled(runtime.name):
        return torch.get_autocast_dtype(runtime.name)
    return input.dtype if len(dtypes) == 1 else None


def lstm(
    input: Tensor,
    state: list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel of `aten::lstm.input`. 16-bit tensors are computed in float32."""
    dtype = _fused_dtype(input, state, weights)
    if dtype is None:
        options = has_biases, layers, dropout, train, bidirectional, batch_first
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        return torch.ops.aten.lstm.input._op_dk(composite, input, state, weights, *options)
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    sequence = (input.transpose(0, 1) if batch_first else input).float().contiguous()
    finals = []
    for layer in range(layers):
        if layer:
            sequence = torch.dropout(sequence, dropout, train)
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            own = [weight.float() for weight in weights[index * each : (index + 1) * each]]
            own += [] if has_biases else [torch.zeros_like(weight) for weight in own]
            hidden, cell = (part[index].float().contiguous() for part in state)
            is_reverse = index % directions == 1
            output, *final, _workspace = torch.ops.aten.mkldnn_rnn_layer.default(
                *(sequence, *own, hidden, cell, is_reverse, [], _LSTM_MODE, hidden.shape[-1]),
                *(layers, has_biases, bidirectional, False, train),
            )
            outputs.append(output)
            finals.append(final)
        sequence = torch.cat(outputs, -1) if bidirectional else outputs[0]
    hidden, cell = (torch.stack(parts).to(dtype) for parts in zip(*finals, strict=True))
    return (sequence.transpose(0, 1) if batch_first else sequence).to(dtype), hidden, cell
