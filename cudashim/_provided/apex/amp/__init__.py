"""Mixed precision as apex had it: O1 casts around functions, and O2 and O3 convert the model."""

from ._amp_state import _amp_state
from ._casts import (
    disable_casts,
    float_function,
    half_function,
    promote_function,
    register_float_function,
    register_half_function,
    register_promote_function,
)
from ._scaling import load_state_dict, master_params, scale_loss, state_dict
from .frontend import initialize
from .handle import init

__all__ = [
    "_amp_state",
    "disable_casts",
    "float_function",
    "half_function",
    "init",
    "initialize",
    "load_state_dict",
    "master_params",
    "promote_function",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
    "scale_loss",
    "state_dict",
]
