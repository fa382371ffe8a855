"""What apex's optimizers have in common."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.common import note

from ..multi_tensor_apply import multi_tensor_applier


class Fused(torch.optim.Optimizer):
    # From a GradScaler, for this step: 1 / its scale, and whether a gradient overflowed.
    _scaling: tuple[Tensor | None, Tensor | None] = None, None

    def __init__(
        self, params: Any, defaults: dict[str, Any], set_grad_none: bool, amsgrad: bool = False
    ) -> None:
        if amsgrad:
            raise RuntimeError(f"{type(self).__name__} does not support the AMSGrad variant.")
        super().__init__(params, defaults)
        self.set_grad_none = set_grad_none
        devices = (param.device for group in self.param_groups for param in group["params"])
        self._dummy_overflow_buf = torch.zeros(1, dtype=torch.int32, device=next(devices, "cuda"))

    def __getstate__(self) -> dict[str, Any]:
        """With the options that apex keeps outside the groups."""
        options = {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, (int, Tensor)) or name.startswith(("param_groups_", "reduced_"))
        }
        return {**options, **super().__getstate__()}

    def zero_grad(self, set_to_none: bool = True) -> None:
        """apex's takes no argument, and with `set_grad_none` off leaves it to torch's default."""
        super().zero_grad(set_to_none or self.set_grad_none)

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        note(f"apex.optimizers.{type(self).__name__}", "the kernels of amp_C")
        with torch.no_grad():
            self._update()
        return loss

    def _ask(self, scaler: Any) -> None:
        """Set `_scaling`. No scale is left to undo if the program has called `unscale_`."""
        self._scaling = None, None
        if scaler:
            record = scaler._per_optimizer_states[id(self)]
            is_unscaled = record["stage"].name == "UNSCALED"
            found = (
                record["found_inf_per_device"]
                if is_unscaled
                else scaler._check_inf_per_device(self)
            )
            scale = scaler._get_scale_async()
            flags = [flag.to(scale.device).reshape(()) for flag in found.values()]
            overflowed = sum(flags, scale.new_zeros(()))
            self._scaling = None if is_unscaled else scale.reciprocal(), overflowed

    def _keep_moments_wide(self, loaded: dict[str, Any]) -> None:
        """torch rounds a loaded state to each parameter's dtype, and so zeroes a small moment."""
        for group, saved in zip(self.param_groups, loaded["param_groups"], strict=True):
            for param, key in zip(group["params"], saved["params"], strict=True):
                for name in ("exp_avg", "exp_avg_sq"):
                    moment = loaded["state"].get(key, {}).get(name)
                    if moment is not None and moment.dtype != param.dtype:
                        self.state[param][name] = moment.to(param.device, torch.float32, copy=True)

    def _update(self) -> None:
        raise NotImplementedError

    def _lists(self, params: Any, *names: str, dtype: Any = None) -> list[list[Tensor]]:
        """The gradients, the parameters that have one, and their state under each name."""
        lists: list[list[Tensor]] = [[] for _ in range(2 + len(names))]
        for param in params:
            if (grad := param.grad) is None:
                continue
            if grad.is_sparse:
                raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
            lists[0].append(grad)
            lists[1].append(param)
            state = self.state[param]
            for index, name in enumerate(names, 2):
                if name not in state:
                    state[name] = torch.zeros_like(param, dtype=dtype)
                lists[index].append(state[name])
        return lists

    def _apply(self, kernel: Any, lists: list[list[Tensor]], *options: Any) -> Any:
        return multi_tensor_applier(kernel, self._dummy_overflow_buf, lists, *options)


def next_step(group: dict[str, Any]) -> Any:
    """apex counts steps for each group, and torch for each parameter."""
    group["step"] = group.get("step", 0) + 1
    return group["step"]
