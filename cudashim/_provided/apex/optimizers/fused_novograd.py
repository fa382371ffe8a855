"""NovoGrad. Each group keeps its running norms: one tensor for float16, and one for the rest."""

from __future__ import annotations

from typing import Any

import amp_C
import torch
from torch import Tensor

from ._base import Fused, next_step


class FusedNovoGrad(Fused):
    multi_tensor_novograd = staticmethod(amp_C.multi_tensor_novograd)

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        reg_inside_moment: bool = False,
        grad_averaging: bool = True,
        norm_type: int = 2,
        init_zero: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        defaults = dict(lr=lr, bias_correction=bias_correction, betas=betas, eps=eps)
        defaults.update(weight_decay=weight_decay, grad_averaging=grad_averaging)
        defaults.update(norm_type=norm_type, init_zero=init_zero)
        super().__init__(params, defaults, set_grad_none, amsgrad)
        self.moment_mode = int(not reg_inside_moment)

    def _first_norms(self, group: dict[str, Any], grads: list[Tensor]) -> Tensor:
        if group["norm_type"] not in (0, 2):
            raise RuntimeError("FusedNovoGrad only support l2/inf norm now.")
        if group["init_zero"] or not grads:
            return self._dummy_overflow_buf.new_zeros(len(grads), dtype=torch.float32)
        return torch.stack([grad.float().norm(group["norm_type"] or torch.inf) for grad in grads])

    def _update(self) -> None:
        for group in self.param_groups:
            halves = [param for param in group["params"] if param.dtype == torch.float16]
            others = [param for param in group["params"] if param.dtype != torch.float16]
            work = [self._lists(some, "exp_avg") for some in (halves, others)]
            if "exp_avg_sq" not in group:
                group["exp_avg_sq"] = [self._first_norms(group, lists[0]) for lists in work]
            rates = (group["lr"], *group["betas"], group["eps"], next_step(group))
            modes = (group["bias_correction"], group["weight_decay"], group["grad_averaging"])
            kinds = (self.moment_mode, group["norm_type"])
            for kind, lists in enumerate(work):
                norms = group["exp_avg_sq"][kind]
                assert len(norms) == len(lists[0]), "the same parameters need a gradient each step"
                if lists[0]:
                    norms = group["exp_avg_sq"][kind] = norms.to(lists[0][0].device)
                    self._apply(self.multi_tensor_novograd, lists, norms, *rates, *modes, *kinds)
