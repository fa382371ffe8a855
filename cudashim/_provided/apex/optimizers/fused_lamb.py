"""LAMB, which first clips the gradients of all groups together."""

from __future__ import annotations

from typing import Any

import amp_C

from ._base import Fused, next_step


class FusedLAMB(Fused):
    multi_tensor_l2norm = staticmethod(amp_C.multi_tensor_l2norm)
    multi_tensor_lamb = staticmethod(amp_C.multi_tensor_lamb)

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        defaults = dict(lr=lr, bias_correction=bias_correction, betas=betas, eps=eps)
        defaults.update(
            weight_decay=weight_decay, grad_averaging=grad_averaging, max_grad_norm=max_grad_norm
        )
        super().__init__(params, defaults, set_grad_none, amsgrad)
        self.adam_w_mode, self.use_nvlamb = int(adam_w_mode), use_nvlamb

    def _update(self) -> None:
        work = [self._lists(g["params"], "exp_avg", "exp_avg_sq") for g in self.param_groups]
        grads = [grad for lists in work for grad in lists[0]]
        norm = self._apply(self.multi_tensor_l2norm, [grads])[0] if grads else None
        clipping = (norm, self.defaults["max_grad_norm"], self.use_nvlamb)
        for group, lists in zip(self.param_groups, work, strict=True):
            rates = (group["lr"], *group["betas"], group["eps"], next_step(group))
            modes = (group["bias_correction"], group["weight_decay"], group["grad_averaging"])
            if lists[0]:
                self._apply(
                    self.multi_tensor_lamb, lists, *rates, *modes, self.adam_w_mode, *clipping
                )
