"""Ascend's npu_fusion_attention, within the limits that torch_npu 2.13 documents."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

from ..problem import Route, Rule, Runs

_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL, _BOTTOM_RIGHT_BAND = 2, 3, 4  # its sparse modes
_MAX_SEQUENCES, _MAX_TOKENS, _MAX_HEADS, _MAX_DIM = 1024, 1 << 20, 256, 768


def is_offered(device_type: str) -> bool:
    return hasattr(torch.ops.npu, "npu_fusion_attention")


def _accepts(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    if rule.softcap or rule.slopes is not None or rule.bias is not None or rule.dropout == 1:
        return False
    if rule.top_left and (rule.left is not None or rule.right not in (None, 0)):
        return False
    return (
        k.shape == v.shape
        and sum(run.size for run in runs or ()) <= _MAX_SEQUENCES
        and max(q.shape[1], k.shape[1]) <= _MAX_TOKENS
        and q.shape[2] <= _MAX_HEADS
        and q.shape[3] <= _MAX_DIM
    )


@functools.cache
def _triangle(device: torch.device) -> Tensor:
    """The sparse modes take this one mask, whatever the lengths."""
    with torch.inference_mode(False):
        return torch.ones(2048, 2048, dtype=torch.bool, device="cpu").triu(1).to(device)


def _sparsity(rule: Rule, q: Tensor, k: Tensor) -> dict[str, Any]:
    if rule.left is None and rule.right is None:
        return {}
    if rule.left is None and rule.right == 0:
        mode = _TOP_LEFT_CAUSAL if rule.top_left else _BOTTOM_RIGHT_CAUSAL
        return {"atten_mask": _triangle(q.device), "sparse_mode": mode}
    everything = max(q.shape[1], k.shape[1])
    return {
        "atten_mask": _triangle(q.device),
        "sparse_mode": _BOTTOM_RIGHT_BAND,
        "pre_tockens": everything if rule.left is None else rule.left,
        "next_tockens": everything if rule.right is None else rule.right,
    }


def _options(rule: Rule, q: Tensor, k: Tensor) -> dict[str, Any]:
    return {"scale": rule.scale, "keep_prob": 1 - rule.dropout, **_sparsity(rule, q, k)}


def _compute(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Tensor:
    kernel = torch.ops.npu.npu_fusion_attention
    options = _options(rule, q, k)
    if not runs:
        return kernel(q, k, v, q.shape[2], "BSND", **options)[0]
    sequences = [run for run in runs for _ in range(run.size)]
    options["actual_seq_qlen"] = list(itertools.accumulate(run.queries for run in sequences))
    options["actual_seq_kvlen"] = list(itertools.accumulate(run.keys for run in sequences))
    tokens = (t.squeeze(0) for t in (q, k, v))
    return kernel(*tokens, q.shape[2], "TND", **options)[0][None]


def _v3_accepts(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    is_offered = hasattr(torch.ops.npu, "npu_fusion_attention_v3")
    return is_offered and not runs and _accepts(q, k, v, rule, runs)


def _v3_compute(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Tensor:
    """The form that a graph can capture, which it does only with the heads first."""
    heads_first = (t.transpose(1, 2) for t in (q, k, v))
    kernel = torch.ops.npu.npu_fusion_attention_v3
    return kernel(*heads_first, q.shape[2], "BNSD", **_options(rule, q, k))[0].transpose(1, 2)


ROUTES = [
    Route("npu_fusion_attention", _accepts, _compute, is_capturable=False),
    Route("npu_fusion_attention_v3", _v3_accepts, _v3_compute),
]
