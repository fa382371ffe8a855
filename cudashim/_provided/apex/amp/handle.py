"""`amp.init()`, the interface of 2018: O1's casts, and a handle that scales the loss."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch import Tensor
from torch.optim import Optimizer

from . import _casts
from ._amp_state import _amp_state
from ._casts import disable_casts as disable_casts
from ._scaling import LossScaler, Stash, scaled_by
from ._scaling import scale_loss as scale_loss


class AmpHandle:
    def __init__(self, loss_scale: float | str = "dynamic", enabled: bool = True) -> None:
        self._scaler = LossScaler(loss_scale, None, 2.0**24) if enabled else None

    def is_active(self) -> bool:
        return self._scaler is not None and _amp_state.casting

    @contextlib.contextmanager
    def scale_loss(self, loss: Tensor, optimizer: Optimizer) -> Iterator[Tensor]:
        if self._scaler is None:
            yield loss
            return
        if not hasattr(optimizer, "_amp_stash"):
            optimizer._amp_stash = Stash(optimizer, has_masters=False)  # type: ignore[attr-defined]
        yield from scaled_by(self._scaler, loss, optimizer)

    _disable_casts = staticmethod(disable_casts)
    _deactivate = staticmethod(_casts.stop_casting)

    def _clear_cache(self) -> None:
        """apex keeps the float16 copies of weights until then. Here each call makes its own."""


def init(
    enabled: bool = True,
    loss_scale: float | str = "dynamic",
    enable_caching: bool = True,
    verbose: bool = False,
    allow_banned: bool = False,
) -> AmpHandle:
    handle = AmpHandle(loss_scale, enabled)
    if enabled:
        _casts.start_casting(allow_banned)
        _amp_state.handle = handle
    return handle
