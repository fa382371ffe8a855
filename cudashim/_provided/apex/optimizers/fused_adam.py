"""Adam, with moments in float32 whatever the parameters' dtype."""

from __future__ import annotations

from typing import Any

import amp_C
import torch

from cudashim._ops import adam

from ._base import Fused, next_step


class FusedAdam(Fused):
    multi_tensor_adam = staticmethod(amp_C.multi_tensor_adam)  # subclasses call these
    multi_tensor_adam_capturable = staticmethod(amp_C.multi_tensor_adam_capturable)
    multi_tensor_adam_capturable_master = multi_tensor_adam_capturable

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        if master_weights and not capturable:
            raise RuntimeError(
                "Master weights is currently only supported with the capturable version."
            )
        self.adam_w_mode = int(adam_w_mode)
        self.capturable, self.master_weights = capturable, master_weights
        # A GradScaler then hands itself to `step`, and leaves float16 gradients scaled.
        self._step_supports_amp_scaling = capturable
        self.param_groups_master: list[dict[str, Any]] = []
        defaults = dict(
            lr=lr, bias_correction=bias_correction, betas=betas, eps=eps, weight_decay=weight_decay
        )
        super().__init__(params, defaults, set_grad_none, amsgrad)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        masters = [
            param.detach().to(torch.float32, copy=True) if self.master_weights else None
            for param in group["params"]
        ]
        self.param_groups_master.append({"params": masters})
        if self.capturable and group["params"]:  # a graph replays only what is on the device
            group["lr"] = group["params"][0].new_full((), float(group["lr"]), dtype=torch.float32)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._keep_moments_wide(state_dict)
        for group in self.param_groups:
            if self.capturable and group["params"]:
                for name in {"lr", "step"} & set(group):
                    group[name] = torch.as_tensor(group[name], device=group["params"][0].device)

    def step(
        self,
        closure: Any = None,
        grads: Any = None,
        output_params: Any = None,
        scale: Any = None,
        grad_norms: Any = None,
        grad_scaler: Any = None,
    ) -> Any:
        if any(old is not None for old in (grads, output_params, scale, grad_norms)):
            raise RuntimeError(
                "FusedAdam has been updated. Simply initialize it identically to "
                "torch.optim.Adam, and call step() with no arguments."
            )
        self._ask(grad_scaler)
        return super().step(closure)

    def _update(self) -> None:
        inverse_scale, overflowed = self._scaling
        for index, group in enumerate(self.param_groups):
            params = group["params"]
            if not params:
                continue
            lists = self._lists(params, "exp_avg", "exp_avg_sq", dtype=torch.float32)
            if self.master_weights:
                masters = zip(params, self.param_groups_master[index]["params"], strict=True)
                lists.append([master for param, master in masters if param.grad is not None])
            if self.capturable:
                if "step" not in group:
                    group["step"] = params[0].new_zeros(1, dtype=torch.int32)
                step = group["step"]
                step.add_(1 if overflowed is None else (overflowed == 0).to(step))
            else:
                step = next_step(group)
            rates = (group["lr"], *group["betas"], group["eps"], step)
            modes = (self.adam_w_mode, group["bias_correction"], group["weight_decay"])
            how = adam.Settings._make((*rates, *modes))
            adam.step("amp_C.multi_tensor_adam", lists, how, inverse_scale, overflowed)
