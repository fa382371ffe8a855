"""The cases that need flash_attn, xformers, apex or NVML."""

from . import Limit
from .core import _REPORT_CPU

LIMITS = [
    Limit(
        _REPORT_CPU,
        "cpu",
        """apex_fused_adam apex_fused_norms flash_causal_unequal_lengths flash_grouped_window
        flash_kvcache_in_place flash_qkvpacked_view flash_varlen_padding xformers_block_diagonal
        xformers_causal_and_bias""",
        r"is_cuda.* -> AssertionError",
    ),
]
