"""LAMB with float32 master weights, which takes scaled gradients from a GradScaler."""

from __future__ import annotations

from typing import Any

import amp_C
import torch
from torch import Tensor

from ._base import Fused


class FusedMixedPrecisionLamb(Fused):
    _step_supports_amp_scaling = True

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        step: int = 0,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
        reduced_precision_dtype: torch.dtype | None = None,
    ) -> None:
        defaults = dict(lr=lr, step=step, bias_correction=bias_correction, betas=betas, eps=eps)
        defaults.update(weight_decay=weight_decay, grad_averaging=grad_averaging)
        super().__init__(params, {**defaults, "max_grad_norm": max_grad_norm}, False, amsgrad)
        self.adam_w_mode, self.use_nvlamb = int(adam_w_mode), use_nvlamb
        self.reduced_precision_dtype = reduced_precision_dtype
        self.param_groups_full_precision: list[dict[str, list[Tensor | None]]] = []

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Programs' schedulers write to these two as tensors."""
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        like = group["params"][0] if group["params"] else torch.empty(0)
        group["lr"] = like.new_full((), float(group["lr"]), dtype=torch.float32)
        group["step"] = like.new_full((1,), int(group["step"]), dtype=torch.int32)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._keep_moments_wide(state_dict)

    def step(self, closure: Any = None, grad_scaler: Any = None) -> Any:
        self._ask(grad_scaler)
        return super().step(closure)

    def _master_of(self, param: Tensor) -> Tensor | None:
        is_reduced = param.dtype == self.reduced_precision_dtype
        return param.detach().to(torch.float32, copy=True) if is_reduced else None

    def _update(self) -> None:
        inverse_scale, overflowed = self._scaling
        if overflowed is not None and overflowed.item():
            return
        groups, wide = self.param_groups, self.param_groups_full_precision
        wide += [{"params": list(map(self._master_of, g["params"]))} for g in groups[len(wide) :]]
        dtype = self.reduced_precision_dtype and torch.float32
        work = [self._lists(g["params"], "exp_avg", "exp_avg_sq", dtype=dtype) for g in groups]
        for lists in work if inverse_scale is not None else ():
            lists[0] = [grad.float() * inverse_scale for grad in lists[0]]  # type: ignore[operator]
        grads = [grad for lists in work for grad in lists[0]]
        norm = self._apply(amp_C.multi_tensor_l2norm, [grads])[0] if grads else None
        clipping = (norm, self.defaults["max_grad_norm"], self.use_nvlamb)
        for group, masters, lists in zip(groups, wide, work, strict=True):
            pairs = zip(group["params"], masters["params"], strict=True)
            used = [(param, master) for param, master in pairs if param.grad is not None]
            lists[1] = [param if master is None else master for param, master in used]
            rates = (float(group["lr"]), *group["betas"], group["eps"], int(group["step"].add_(1)))
            modes = (group["bias_correction"], group["weight_decay"], group["grad_averaging"])
            if used:
                options = (*rates, *modes, self.adam_w_mode, *clipping)
                self._apply(amp_C.multi_tensor_lamb, lists, *options)
            for param, master in used:
                if master is not None:
                    param.copy_(master)
