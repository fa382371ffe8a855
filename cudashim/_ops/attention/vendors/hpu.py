"""Gaudi's FusedSDPA, which has no window and no packed form."""

from __future__ import annotations

import importlib
import sys

from torch import Tensor

from ..problem import Route, Rule, Runs

_KERNELS = "habana_frameworks.torch.hpex.kernels"


def is_offered(device_type: str) -> bool:
    if "habana_frameworks.torch" not in sys.modules:
        return False
    try:
        return hasattr(importlib.import_module(_KERNELS), "FusedSDPA")
    except ImportError:
        return False


def _accepts(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    if runs or rule.softcap or rule.slopes is not None or rule.bias is not None:
        return False
    plain = rule.right is None or (rule.right == 0 and q.shape[1] == k.shape[1])
    return plain and rule.left is None and rule.dropout < 1 and k.shape == v.shape


def _compute(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Tensor:
    kernel = importlib.import_module(_KERNELS).FusedSDPA
    heads_first = (t.transpose(1, 2) for t in (q, k, v))
    out = kernel.apply(*heads_first, None, rule.dropout, rule.right == 0, rule.scale)
    return out.transpose(1, 2)


ROUTE = Route("FusedSDPA", _accepts, _compute)
