"""The cases that need flash_attn, xformers, apex or NVML."""

LIMITS = []
