"""What apex's optimizers have in common."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.common import note

from ..multi_tensor_apply import multi_tensor_applier


class Fused(torch.optim.Optimizer):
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
            if isinstance(value, (int, Tensor)) or name == "param_groups_master"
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
