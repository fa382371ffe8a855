"""What `initialize` chose, under the names that programs read."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist


class AmpState:
    opt_properties: Any  # absent until `initialize`, which is how programs tell

    handle: Any  # of O1's casts

    def __init__(self) -> None:
        self.loss_scalers: list[Any] = []
        self.verbosity = 1
        self.allow_incoming_model_not_fp32 = False
        self.casting = False  # O1's casts are on


_amp_state = AmpState()


def say(message: str, every_rank: bool = True) -> None:
    is_first = not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0
    if _amp_state.verbosity > 0 and (every_rank or is_first):
        print(message)
