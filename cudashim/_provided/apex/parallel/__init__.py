"""Data parallelism and synchronized batch norm, as apex had them."""

from . import LARC
from .distributed import DistributedDataParallel, Reducer
from .optimized_sync_batchnorm import (
    SyncBatchNorm,
    convert_syncbn_model,
    create_syncbn_process_group,
)

__all__ = [
    "LARC",
    "DistributedDataParallel",
    "Reducer",
    "SyncBatchNorm",
    "convert_syncbn_model",
    "create_syncbn_process_group",
]
