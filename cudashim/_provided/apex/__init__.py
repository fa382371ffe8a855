"""cudashim's stand-in for NVIDIA's apex, with the `amp` and `parallel` that it had until 2025."""

from . import amp, multi_tensor_apply, normalization, optimizers, parallel

__all__ = ["amp", "multi_tensor_apply", "normalization", "optimizers", "parallel"]
