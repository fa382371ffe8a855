"""cudashim's stand-in for causal-conv1d, the depthwise convolution in Mamba's blocks."""

from cudashim._provided import version_of

from .causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_update

__version__ = version_of("causal_conv1d")
__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]
