"""Norms, rotary embeddings, SwiGLU and cross entropy: a vendor's fused kernel where there is one.

Each function takes first the name under which the report lists the call. `vendors/` says what
each kernel accepts, `routing` picks one that has passed its check, and plain operators do the rest.
"""

from .activations import swiglu
from .norms import normalize
from .rotary import rotated

__all__ = ["normalize", "rotated", "swiglu"]
