"""Layer norm over the last dimension."""

from .layer_norm import FastLayerNorm

__all__ = ["FastLayerNorm"]
