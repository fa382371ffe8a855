"""Gaudi's FusedSDPA, which has no window and no packed form."""

from __future__ import annotations

import sys

from torch import Tensor

from ...fused.kernel import has_module
from ..problem import Route, Rule, Runs

_KERNELS = "habana_frameworks.torch.hpex.kernels"


def is_offered(device_type: str) -> bool:
    is_there = has_module(_KERNELS, plugin="habana_frameworks.torch")()
    return is_there and hasattr(sys.modules[_KERNELS], "FusedSDPA")


def _accepts(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    if runs or rule.softcap or rule.slopes is not None or rule.bias is not None:
        return False
    plain = rule.right is None or (rule.right == 0 and q.shape[1] == k.shape[1])
    return plain and rule.left is None and rule.dropout < 1 and k.shape == v.shape


def _compute(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Tensor:
    kernel = sys.modules[_KERNELS].FusedSDPA
    heads_first = (t.transpose(1, 2) for t in (q, k, v))
    out = kernel.apply(*heads_first, None, rule.dropout, rule.right == 0, rule.scale)
    return out.transpose(1, 2)


ROUTES = [Route("FusedSDPA", _accepts, _compute)]
