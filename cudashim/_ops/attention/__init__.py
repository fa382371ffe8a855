"""The one attention core behind flash_attn and xformers.

Tensors are (batch, length, heads, dim). Keys and values may have fewer heads than queries, and
then neighbouring query heads share one. A query that sees no key gives zeros.
"""

from . import chunked
from .problem import Packing, Rule
from .routing import attend, attend_with_lse

__all__ = ["Packing", "Rule", "attend", "attend_with_lse", "chunked"]
