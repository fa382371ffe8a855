"""Programs name a CUDA kernel through `op=`. Here one only limits the inputs, as it does there."""

from __future__ import annotations

from typing import ClassVar

import torch


class AttentionOpBase:
    NAME: ClassVar[str]
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]] = {torch.float32, torch.float16, torch.bfloat16}
    SUPPORTED_MAX_K: ClassVar[int] = 65536

    @classmethod
    def is_available(cls) -> bool:
        return True


class AttentionFwOpBase(AttentionOpBase):
    pass


class AttentionBwOpBase(AttentionOpBase):
    pass


AttentionOp = tuple[type[AttentionFwOpBase] | None, type[AttentionBwOpBase] | None]
