"""Layer-wise adaptive rate control, around any optimizer."""

from __future__ import annotations

from typing import Any

import torch


class LARC:
    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        trust_coefficient: float = 0.02,
        clip: bool = True,
        eps: float = 1e-8,
    ) -> None:
        self.optim, self.trust_coefficient = optimizer, trust_coefficient
        self.clip, self.eps = clip, eps

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "optim":
            raise AttributeError(name)
        return getattr(self.optim, name)

    @torch.no_grad()
    def step(self) -> None:
        """The decay enters the gradient here, before it is scaled, so the optimizer's is off."""
        groups = self.optim.param_groups
        decays = [group.get("weight_decay", 0) for group in groups]
        for group, decay in zip(groups, decays, strict=True):
            for param in group["params"]:
                if param.grad is not None:
                    self._adapt(param, group["lr"], decay)
            group["weight_decay"] = 0
        try:
            self.optim.step()
        finally:
            for group, decay in zip(groups, decays, strict=True):
                group["weight_decay"] = decay

    def _adapt(self, param: Any, lr: float, decay: float) -> None:
        size, slope = param.norm(), param.grad.norm()
        rate = self.trust_coefficient * size / (slope + decay * size + self.eps)
        if self.clip:
            rate = (rate / lr).clamp_max(1)
        adapted = param.grad.add(param, alpha=decay) * rate
        param.grad.copy_(torch.where((size != 0) & (slope != 0), adapted, param.grad))
