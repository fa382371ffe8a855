"""Loss scaling, and float32 master weights. Gradients are true again once `scale_loss` ends."""

from __future__ import annotations

import contextlib
import functools
import types
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ._amp_state import _amp_state, say
from ._casts import disable_casts

_STEPS_BEFORE_GROWTH = 2000


class LossScaler:
    def __init__(self, loss_scale: Any, lowest: float | None, highest: float) -> None:
        self.dynamic = loss_scale == "dynamic"
        self._loss_scale = min(2.0**16, highest) if self.dynamic else loss_scale
        self._min_loss_scale, self._max_loss_scale = lowest, highest
        self._unskipped = 0

    def loss_scale(self) -> float:
        return self._loss_scale

    def update(self, overflowed: bool) -> None:
        self._unskipped = 0 if overflowed else self._unskipped + 1
        if overflowed:
            self._loss_scale = max(self._loss_scale / 2, self._min_loss_scale or 0)
        elif self.dynamic and self._unskipped == _STEPS_BEFORE_GROWTH:
            self._loss_scale = min(self._loss_scale * 2, self._max_loss_scale)
            self._unskipped = 0


def master_params(optimizer: Any) -> Iterator[Tensor]:
    for group in optimizer.param_groups:
        yield from group["params"]


class Stash:
    """One optimizer's share of amp's state."""

    def __init__(self, optimizer: Any, has_masters: bool) -> None:
        self.optimizer, self.has_masters = optimizer, has_masters
        self.originals: dict[Tensor, Tensor] = {}  # a master: the model's parameter
        self.earlier: dict[Tensor, Tensor | None] | None = None  # while gradients are scaled
        self.skip: str | None = None  # why the next step is to be skipped
        self._is_fresh = True
        self._adopt()
        self._step, self._zero_grad = optimizer.step, optimizer.zero_grad

        @functools.wraps(self._step, assigned=())  # with the mark that a scheduler has left on it
        def step(_: Any, *args: Any, **kwargs: Any) -> Any:
            return self.step(*args, **kwargs)

        del step.__wrapped__
        optimizer.step = types.MethodType(step, optimizer)  # a later scheduler needs a method
        optimizer.zero_grad = self.zero_grad

    def _adopt(self) -> None:
        """Put a master in the place of each half-precision parameter."""
        for group in self.optimizer.param_groups if self.has_masters else ():
            for index, param in enumerate(group["params"]):
                if param.dtype in (torch.float16, torch.bfloat16):
                    master = param.detach().float().requires_grad_(param.requires_grad)
                    group["params"][index], self.originals[master] = master, param
                    if param in self.optimizer.state:
                        self.optimizer.state[master] = self.optimizer.state.pop(param)

    def set_aside(self) -> None:
        if self.earlier is not None:
            return  # unscaling was delayed, and scaled gradients are adding up
        self._adopt()
        if self._is_fresh:  # programs load their weights after `initialize`
            for master, param in self.originals.items():
                master.detach().copy_(param.detach())
            self._is_fresh = False
        self.earlier = {param: param.grad for param in master_params(self.optimizer)}
        for param in (*self.earlier, *self.originals.values()):
            param.grad = None

    def unscale(self, scale: float) -> list[Tensor]:
        """Returns, for each new gradient, whether it is finite."""
        checks = []
        for param, earlier in (self.earlier or {}).items():
            scaled = self.originals.get(param, param).grad
            if scaled is None:
                param.grad = earlier
                continue
            values = scaled.coalesce().values() if scaled.is_sparse else scaled
            checks.append(values.isfinite().all())
            grad = scaled.to(param.dtype) / scale
            param.grad = grad if earlier is None else earlier.add_(grad)
        self.earlier = None
        return checks

    def step(self, *args: Any, **kwargs: Any) -> Any:
        closure = args[0] if args else kwargs.get("closure")
        if closure is not None and (self.has_masters or self.skip is not None):
            raise RuntimeError("Currently, Amp does not support closure use with optimizers.")
        result = None
        if self.skip is not None:
            say(self.skip)
            self.skip = None
        else:
            with disable_casts():
                result = self._step(*args, **kwargs)
            for master, param in self.originals.items() if not self._is_fresh else ():
                param.detach().copy_(master.detach())
        for master in self.originals:
            master.grad = None  # `model.zero_grad()` does not reach it
        return result

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        self._zero_grad(*args, **kwargs)
        for param in self.originals.values():
            param.grad = None


@contextlib.contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    model: Any = None,
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    if not hasattr(_amp_state, "opt_properties"):
        raise RuntimeError(
            "Invoked 'with amp.scale_loss`, but internal Amp state has not been initialized. "
            "Call amp.initialize(model, optimizer, opt_level=...) first."
        )
    if not _amp_state.opt_properties.enabled:
        yield loss
        return
    scaler = _amp_state.loss_scalers[loss_id]
    scale = scaler.loss_scale()
    if not _amp_state.opt_properties.master_weights and not scaler.dynamic and scale == 1:
        yield loss.float()
        return
    yield from scaled_by(scaler, loss, optimizers, loss_id, delay_unscale, delay_overflow_check)


def scaled_by(
    scaler: LossScaler,
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    """Yields the scaled loss once. Afterwards the gradients are unscaled, and the scale adapts."""
    scale = scaler.loss_scale()
    listed = optimizers if isinstance(optimizers, (list, tuple)) else [optimizers]
    stashes = [optimizer._amp_stash for optimizer in listed]
    for stash in stashes:
        stash.set_aside()
    try:
        yield loss.float() * scale
    except BaseException:  # programs catch a lack of memory, clear their gradients and go on
        for stash in stashes:
            stash.unscale(scale)
        raise
    if delay_unscale:
        return
    checks = [check.to(loss.device) for stash in stashes for check in stash.unscale(scale)]
    if delay_overflow_check:
        return
    overflowed = scaler.dynamic and bool(checks) and not torch.stack(checks).all().item()
    scaler.update(overflowed)
    for stash in stashes if overflowed else ():
        stash.skip = (
            f"Gradient overflow.  Skipping step, loss scaler {loss_id} reducing loss scale to "
            f"{scaler.loss_scale()}"
        )


def state_dict(destination: Any = None) -> Any:
    destination = OrderedDict() if destination is None else destination
    for index, scaler in enumerate(_amp_state.loss_scalers):
        saved = {"loss_scale": scaler.loss_scale(), "unskipped": scaler._unskipped}
        destination[f"loss_scaler{index}"] = saved
    return destination


def load_state_dict(state_dict: Any) -> None:
    if unexpected := [key for key in state_dict if "loss_scaler" not in key]:
        raise RuntimeError(f"Error(s) in loading state_dict. Unexpected key(s): {unexpected}")
    scalers = _amp_state.loss_scalers
    if len(state_dict) != len(scalers):
        say(f"Warning: state_dict has {len(state_dict)} loss scalers, and {len(scalers)} are used")
    for scaler, saved in zip(scalers, state_dict.values(), strict=False):
        scaler._loss_scale, scaler._unskipped = saved["loss_scale"], saved["unskipped"]
