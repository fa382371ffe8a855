"""Under torch.compile attention is one opaque operator, as the real packages' is.

Routing reads lengths and checks kernels, which a compiler cannot trace.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..common import note
from . import chunked
from .problem import Packing, Rule

# After the tensors come the fields of a Rule, then those of a Packing.
_PROBLEM = """Tensor q, Tensor k, Tensor v, float scale, SymInt? left, SymInt? right, bool top_left,
    float dropout, float softcap, bool deterministic, Tensor? slopes, Tensor? bias,
    Tensor? q_starts, Tensor? k_starts, Tensor? k_lengths"""
_RULE = len(Rule._fields)
_library = torch.library.Library("cudashim_attention", "DEF")
_library.define(f"forward(str call, Tensor seed, {_PROBLEM}) -> Tensor")
_library.define(
    f"backward(Tensor grad, Tensor out, bool to_bias, Tensor seed, {_PROBLEM}) -> Tensor[]"
)


def attend(
    call: str, q: Tensor, k: Tensor, v: Tensor, rule: Rule, packing: Packing | None
) -> Tensor:
    spans = [
        torch.tensor(field, device="cpu") if isinstance(field, list) else field
        for field in packing or (None, None, None)
    ]
    seed = chunked.draw_seed(q, rule)
    return torch.ops.cudashim_attention.forward(call, seed, q, k, v, *rule, *spans)


def _unpack(fields: tuple[Any, ...]) -> tuple[Rule, Packing | None]:
    packing = None if fields[_RULE] is None else Packing(*fields[_RULE:])
    return Rule(*fields[:_RULE]), packing


def _backward(
    grad: Tensor,
    out: Tensor,
    to_bias: bool,
    seed: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *fields: Any,
) -> list[Tensor]:
    rule, packing = _unpack(fields)
    runs = packing and packing.runs(q.shape[1], k.shape[1])
    bias_grads = _bias_grads(rule, to_bias)
    return [*chunked.backward(grad, q, k, v, out, None, rule, runs, seed, *bias_grads), *bias_grads]


def _bias_grads(rule: Rule, wanted: bool) -> list[Tensor]:
    return [rule.bias.new_zeros(rule.bias.shape)] if wanted and rule.bias is not None else []


def _fake_forward(call: str, seed: Tensor, q: Tensor, k: Tensor, v: Tensor, *fields: Any) -> Tensor:
    return q.new_empty(*q.shape[:3], v.shape[3])


def _fake_backward(grad: Tensor, out: Tensor, to_bias: bool, seed: Tensor, *problem: Any) -> Any:
    grads = [tensor.new_empty(tensor.shape) for tensor in problem[:3]]
    return [*grads, *_bias_grads(_unpack(problem[3:])[0], to_bias)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, seed, q, k, v, *fields = inputs
    ctx.numbers = fields[: _RULE - 2]
    ctx.save_for_backward(output, seed, q, k, v, *fields[_RULE - 2 :])


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    out, seed, q, k, v, slopes, bias, *spans = ctx.saved_tensors
    to_bias = ctx.needs_input_grad[4 + _RULE]
    dq, dk, dv, *rest = torch.ops.cudashim_attention.backward(
        grad, out, to_bias, seed, q, k, v, *ctx.numbers, slopes, bias, *spans
    )
    bias_grad = rest[0] if to_bias else None
    return None, None, dq, dk, dv, *[None] * (_RULE - 1), bias_grad, None, None, None


def register(route: Callable[..., Tensor]) -> None:
    def forward(call: str, seed: Tensor, q: Tensor, k: Tensor, v: Tensor, *fields: Any) -> Tensor:
        rule, packing = _unpack(fields)
        if not rule.dropout:
            return route(call, q, k, v, rule, packing)
        note(call, chunked.NAME)  # the one route whose draws the backward pass can repeat
        runs = packing and packing.runs(q.shape[1], k.shape[1])
        return chunked.forward(q, k, v, rule, runs, seed)[0]

    _library.impl("forward", forward, "CompositeExplicitAutograd")
    _library.impl("backward", _backward, "CompositeExplicitAutograd")
    torch.library.register_fake("cudashim_attention::forward", _fake_forward, lib=_library)
    torch.library.register_fake("cudashim_attention::backward", _fake_backward, lib=_library)
    torch.library.register_autograd(
        "cudashim_attention::forward", _differentiate, setup_context=_save, lib=_library
    )
