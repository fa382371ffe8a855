"""What an NVIDIA machine has besides torch: one folder here, and one row in `_core/packages.py`.

A folder that programs import *is* that package: `flash_attn/ops/x.py` loads as `flash_attn.ops.x`.
Any other has `activate()`, which is called once torch is patched, or programs in `bin`.
"""

from ._advice import advise_at_exit
from ._choice import Status, is_provided, overview, version_of
from ._switch import switch_on

__all__ = ["Status", "advise_at_exit", "is_provided", "overview", "switch_on", "version_of"]
