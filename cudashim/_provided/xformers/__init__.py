"""cudashim's stand-in for xFormers."""

from . import ops
from .version import __version__

__all__ = ["__version__", "ops"]

_has_cpp_library = True  # programs read it to learn whether memory_efficient_attention works


def _is_triton_available() -> bool:
    return False
