"""libdevice, which the interpreter lacks: each of NVIDIA's symbols as a function of arrays."""

from __future__ import annotations

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice as generic
from triton.language.extra.cuda import libdevice as cuda
from triton.runtime import interpreter

from cudashim._core import ledger, usage
from cudashim._core.registry import unsupported

MODULES = (generic, cuda)
_NO_HOST_VERSION = unsupported(
    "it has no host version", "Use the program's plain PyTorch path, if it has one."
)


def _special(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., Any]:
    return lambda x: function(torch.from_numpy(x)).numpy()


def _of_bits(function: Callable[[int, int], int]) -> Callable[..., Any]:
    """`function` takes the unsigned value and its width."""

    def apply(x: np.ndarray) -> np.ndarray:
        unsigned = x.view(f"uint{8 * x.itemsize}")
        return np.vectorize(lambda v: function(int(v), 8 * x.itemsize), otypes=[np.uint64])(
            unsigned
        )

    return apply


def _round(x: np.ndarray) -> np.ndarray:
    return np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x)


def _norm(*sides: np.ndarray) -> np.ndarray:
    return functools.reduce(np.hypot, sides)


_SAME_IN_NUMPY = """abs fabs ceil floor trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin
    cos tan sinh cosh tanh copysign fmod fmin fmax hypot isnan isinf isfinite signbit ldexp"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh tan2".split()},
    **{name: _special(getattr(torch.special, name)) for name in "erf erfc erfcx erfinv".split()},
    "erfcinv": _special(lambda x: -torch.special.ndtri(x / 2) / math.sqrt(2)),
    "normcdf": _special(lambda x: torch.erfc(-x / math.sqrt(2)) / 2),
    "normcdfinv": _special(torch.special.ndtri),
    "lgamma": _special(torch.lgamma),
    "tgamma": _special(
        lambda x: x.lgamma().exp() * torch.where(x < 0, (x * math.pi).sin().sign(), 1)
    ),
    "cyl_bessel_i0": _special(torch.special.i0),
    "cyl_bessel_i1": _special(torch.special.i1),
    "finite": np.isfinite,
    "llabs": np.abs,
    "pow": np.power,
    "powi": np.power,
    "scalbn": np.ldexp,
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "round": _round,
    "llround": _round,
    "nearbyint": np.rint,
    "llrint": np.rint,
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "norm3d": _norm,
    "norm4d": _norm,
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(("fadd_rn", "dadd_rn"), np.add),
    **dict.fromkeys(("fsub_rn", "dsub_rn"), np.subtract),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    **dict.fromkeys(("fdiv_rn", "ddiv_rn", "fdivide"), np.divide),
    **dict.fromkeys(("frcp_rn", "drcp_rn"), np.reciprocal),
    **dict.fromkeys(("fsqrt_rn", "dsqrt_rn"), np.sqrt),
    **dict.fromkeys(("fma", "fmaf_rn", "fma_rn"), lambda x, y, z: x * y + z),
    "frsqrt_rn": lambda x: 1 / np.sqrt(x),
    "mulhi": lambda x, y: x.astype(np.int64) * y >> 32,
    "umulhi": lambda x, y: x.astype(np.uint64) * y >> 32,
    "popc": _of_bits(lambda value, width: value.bit_count()),
    "clz": _of_bits(lambda value, width: width - value.bit_length()),
    "ffs": _of_bits(lambda value, width: (value & -value).bit_length()),
    "brev": _of_bits(lambda value, width: int(f"{value:0{width}b}"[::-1], 2)),
}
_TO_WHOLE = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}


def _function_for(name: str) -> Callable[..., Any]:
    if match := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_r([nzud])", name):
        return _TO_WHOLE[match[1]]
    if re.fullmatch(r"\w+2(float|double)_rn", name):
        return np.positive
    for spelling in (name, name.removesuffix("f"), name.removesuffix("d"), name.removesuffix("ll")):
        if spelling in _FUNCTIONS:
            return _FUNCTIONS[spelling]
    usage.note(f"libdevice's {name}", _NO_HOST_VERSION)
    raise AssertionError("note() raises for what is unsupported")


def provide(builder: Any) -> None:
    def evaluate(
        library: str, path: str, symbol: str, operands: Any, dtype: Any, pure: bool
    ) -> Any:
        name, dtype = symbol.removeprefix("__nv_").removeprefix("fast_"), dtype.scalar
        arrays = [operand.data for operand in operands]
        if "_as_" in name:
            result = arrays[0].view(interpreter._get_np_dtype(dtype))
        elif name.startswith("nextafter"):
            result = np.nextafter(*arrays)
        else:
            wide = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays)
            result = _function_for(name)(*wide)
        return builder.cast_impl(interpreter.TensorHandle(result, tl.float64), dtype)

    ledger.set_attribute(builder, "create_extern_elementwise", evaluate)
    ledger.set_attribute(tl.extra, "cuda", sys.modules[cuda.__package__])
    # Newer Triton passes the builder inside a semantic.
    semantic = getattr(interpreter, "interpreter_semantic", None)
    context = {"_semantic": semantic} if semantic else {"_builder": builder}
    for name, function in list(vars(cuda).items()):
        if tl.core.is_builtin(function):
            for module in MODULES:
                ledger.set_attribute(module, name, functools.partial(function, **context))
