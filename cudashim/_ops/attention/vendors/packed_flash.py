"""torch's packed flash operator, for which the MLU and MUSA plugins register a kernel.

It is never given a window or ALiBi: MLU's ignores them, and MUSA's raises. XPU's cannot pack.
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from cudashim._core import dispatch, private

from ...common import is_training
from ..problem import Route, Rule, Runs

_MAX_DIM = 256
# MLU's derives the number of sequences from the tokens and the longest query, in mha_varlen_fwd.
_NEED_EVEN_QUERIES = ("mlu",)
# MUSA's _FlashAttnBackward passes its kernel no tensors for the gradients, and no dropout mask.
_HAVE_NO_BACKWARD = ("musa",)


def is_offered(device_type: str) -> bool:
    is_plugin = device_type == private.get_privateuse1_backend_name()
    return is_plugin and dispatch.has_vendors_kernel("aten::_flash_attention_forward")


def _accepts(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    if not runs or rule.softcap or rule.slopes is not None or rule.left is not None:
        return False
    if q.device.type in _NEED_EVEN_QUERIES and len({run.queries for run in runs}) > 1:
        return False
    if q.device.type in _HAVE_NO_BACKWARD and is_training(q, k, v):
        return False
    # With equal lengths it does not matter to which corner the vendor aligns its causal mask.
    square = all(run.queries == run.keys for run in runs)
    return (
        (rule.right is None or (rule.right == 0 and square))
        and rule.dropout < 1
        and q.dtype in (torch.float16, torch.bfloat16)
        and q.shape[3] == v.shape[3] <= _MAX_DIM
    )


def _compute(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Tensor:
    sequences = [run for run in runs or () for _ in range(run.size)]
    lengths = ([run.queries for run in sequences], [run.keys for run in sequences])
    starts = (
        torch.tensor([0, *itertools.accumulate(each)], dtype=torch.int32, device=q.device)
        for each in lengths
    )
    group = q.shape[2] // k.shape[2]
    k, v = (t[:, :, :, None].expand(-1, -1, -1, group, -1).flatten(2, 3) for t in (k, v))
    tokens = (t.squeeze(0).contiguous() for t in (q, k, v))
    scale = None if rule.has_usual_scale(q.shape[3]) else rule.scale  # MUSA's needs SDK 4.2
    results = torch.ops.aten._flash_attention_forward(
        *tokens, *starts, *map(max, lengths), rule.dropout, rule.right == 0, False, scale=scale
    )
    return results[0][None]


ROUTES = [Route("the vendor's packed flash attention", _accepts, _compute)]
