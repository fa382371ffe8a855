"""The functions are written as release 2.8 has them, and show the claimed release's parameters.

Later releases put parameters in the middle, so positional calls depend on this.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from packaging.version import Version

from cudashim._provided import version_of

_Function = TypeVar("_Function", bound=Callable[..., Any])

_CLAIMED = Version(str(version_of("flash_attn")))
_ARRIVALS = {
    "2.2.3": "rotary_cos rotary_sin rotary_interleaved",
    "2.3": "window_size window_size_left window_size_right",
    "2.3.1": "cache_batch_idx",
    "2.4": "alibi_slopes",
    "2.4.1": "deterministic",
    "2.5": "block_table",
    "2.6": "softcap return_softmax_lse",
    "2.6.1": "cache_leftpad leftpad_k",
    "2.6.2": "seqused_k",
    "2.7": "out residual_out",
    "2.7.3": "zero_tensors",
    "2.8": "zero_centered_weight out_dtype",
}
# Where a parameter that a release lacks has no default, as in the private functions.
_NEUTRAL = {"softcap": 0.0, "deterministic": False, "window_size_left": -1, "window_size_right": -1}


def is_before(release: str) -> bool:
    return Version(_CLAIMED.base_version) < Version(release)


if is_before("2"):
    raise ImportError(
        f"cudashim provides FlashAttention 2, and flash_attn {_CLAIMED} has another interface. "
        "If the program can use version 2, run it with --provide flash_attn==2.8.3.",
        name="flash_attn",
    )

_LATER = {name for when, names in _ARRIVALS.items() if is_before(when) for name in names.split()}


def as_claimed(function: _Function) -> _Function:
    signature = inspect.signature(function)
    # `out` has always been an argument of the backward functions; it is new where it is optional.
    lacking = {
        name: _NEUTRAL.get(name) if parameter.default is parameter.empty else parameter.default
        for name, parameter in signature.parameters.items()
        if name in _LATER and (name != "out" or parameter.default is None)
    }
    shown = [parameter for name, parameter in signature.parameters.items() if name not in lacking]
    names = [parameter.name for parameter in shown]
    if paired := "window_size_left" in names and is_before("2.7"):
        at = names.index("window_size_left")
        default = shown[at].empty if shown[at].default is shown[at].empty else (-1, -1)
        shown[at : at + 2] = [inspect.Parameter("window_size", shown[at].kind, default=default)]
    elif not lacking:
        return function
    claimed = signature.replace(parameters=shown)
    names = list(claimed.parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Not Signature.bind, which torch.compile cannot trace.
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or any(name in given or name not in names for name in kwargs):
            claimed.bind(*args, **kwargs)  # raises the TypeError
        given.update(kwargs)
        if paired and "window_size" in given:
            given["window_size_left"], given["window_size_right"] = given.pop("window_size")
        return function(**lacking, **given)

    call.__signature__ = claimed  # type: ignore[attr-defined]
    return cast(_Function, call)
