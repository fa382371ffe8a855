"""Adagrad."""

from __future__ import annotations

from typing import Any

import amp_C

from ._base import Fused


class FusedAdagrad(Fused):
    multi_tensor_adagrad = staticmethod(amp_C.multi_tensor_adagrad)

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        adagrad_w_mode: bool = False,
    ) -> None:
        super().__init__(params, dict(lr=lr, eps=eps, weight_decay=weight_decay), set_grad_none)
        self.adagrad_w_mode = int(adagrad_w_mode)

    def _update(self) -> None:
        for group in self.param_groups:
            options = (group["lr"], group["eps"], self.adagrad_w_mode, group["weight_decay"])
            self._apply(self.multi_tensor_adagrad, self._lists(group["params"], "sum"), *options)
