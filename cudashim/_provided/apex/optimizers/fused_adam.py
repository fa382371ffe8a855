"""Adam, with moments in float32 whatever the parameters' dtype."""

from __future__ import annotations

from typing import Any

import amp_C
import torch

from ._base import Fused, next_step


class FusedAdam(Fused):
    multi_tensor_adam = staticmethod(amp_C.multi_tensor_adam)  # subclasses call it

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
        """torch rounds the state to each parameter's dtype, which would zero a small moment."""
        super().load_state_dict(state_dict)
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for param, key in zip(group["params"], saved["params"], strict=True):
                for name in ("exp_avg", "exp_avg_sq"):
                    moment = state_dict["state"].get(key, {}).get(name)
                    if moment is not None and moment.dtype != param.dtype:
                        self.state[param][name] = moment.to(param.device, torch.float32, copy=True)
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
        """A GradScaler unscales the gradients itself, and so never passes `grad_scaler`."""
        if any(old is not None for old in (grads, output_params, scale, grad_norms, grad_scaler)):
            raise RuntimeError(
                "FusedAdam has been updated. Simply initialize it identically to "
                "torch.optim.Adam, and call step() with no arguments."
            )
        return super().step(closure)

    def _update(self) -> None:
        for index, group in enumerate(self.param_groups):
            params = group["params"]
            if not params:
                continue
            lists = self._lists(params, "exp_avg", "exp_avg_sq", dtype=torch.float32)
            pairs = []
            if self.master_weights:
                masters = zip(params, self.param_groups_master[index]["params"], strict=True)
                pairs = [(param, master) for param, master in masters if param.grad is not None]
                lists[1] = [master for _, master in pairs]
            if self.capturable:
                if "step" not in group:
                    group["step"] = params[0].new_zeros(1, dtype=torch.int32)
                step = group["step"].add_(1)[0]
            else:
                step = next_step(group)
            rates = (group["lr"], *group["betas"], group["eps"], step)
            modes = (self.adam_w_mode, group["bias_correction"], group["weight_decay"])
            self._apply(self.multi_tensor_adam, lists, *rates, *modes)
            for param, master in pairs:
                param.copy_(master)
