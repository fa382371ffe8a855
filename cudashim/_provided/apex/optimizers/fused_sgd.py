"""SGD with momentum."""

from __future__ import annotations

from typing import Any

import amp_C
import torch
from torch.optim.optimizer import required  # type: ignore[attr-defined]

from ..multi_tensor_apply import multi_tensor_applier
from ._base import Fused


class FusedSGD(Fused):
    multi_tensor_sgd = staticmethod(amp_C.multi_tensor_sgd)

    def __init__(
        self,
        params: Any,
        lr: Any = required,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        """`materialize_master_grads=False` only saves apex a copy."""
        given = {
            "learning rate": lr,
            "momentum value": momentum,
            "weight_decay value": weight_decay,
        }
        for name, value in given.items():
            if value is not required and value < 0:
                raise ValueError(f"Invalid {name}: {value}")
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        defaults = dict(lr=lr, momentum=momentum, dampening=dampening)
        defaults.update(weight_decay=weight_decay, nesterov=nesterov)
        super().__init__(params, defaults, set_grad_none)
        self.wd_after_momentum = wd_after_momentum
        self.materialize_master_grads = materialize_master_grads

    def _update(self) -> None:
        # The kernel reads its flag, and the host need not wait.
        never = torch.zeros(1, device="cpu")
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            new = [param for param in params if "momentum_buffer" not in self.state[param]]
            old = [param for param in params if "momentum_buffer" in self.state[param]]
            rates = (group["weight_decay"], group["momentum"], group["dampening"], group["lr"])
            for first_run, some in ((True, new), (False, old)):
                lists = self._lists(some, "momentum_buffer")
                modes = (group["nesterov"], first_run, self.wd_after_momentum)
                multi_tensor_applier(self.multi_tensor_sgd, never, lists, *rates, *modes, 1.0)
