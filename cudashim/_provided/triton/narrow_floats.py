"""Right arithmetic for bfloat16 and float8, which the interpreter holds as unsigned integers.

Each operation widens to float32, and rounds its result to nearest even.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from cudashim._core import ledger, usage
from cudashim._core.registry import unsupported

_FLOAT8 = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
_AS_BITS = frozenset(["bf16", "fp8e4b15", *_FLOAT8])
_NOT_EXACT = unsupported("Triton's interpreter cannot compute it exactly", "Use a wider type.")
_LIFTED = "binary_op unary_op create_clampf create_fma create_erf create_rsqrt"


def _is_narrow(value: Any) -> bool:
    return isinstance(value, TensorHandle) and value.dtype.scalar.name in _AS_BITS


def _torch_type(dtype: Any) -> torch.dtype:
    if dtype.name not in _FLOAT8:
        usage.note(f"Triton's {dtype.name}", _NOT_EXACT)
    return _FLOAT8[dtype.name]


@functools.cache
def _float8_values(dtype: torch.dtype) -> np.ndarray:
    return torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).float().numpy()


def _decode(data: np.ndarray, dtype: Any) -> np.ndarray:
    if dtype.name not in _AS_BITS:
        return data
    if dtype.name == "bf16":
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _float8_values(_torch_type(dtype))[data]


def _encode(values: np.ndarray, dtype: Any) -> np.ndarray:
    if dtype.name not in _AS_BITS:
        return values.astype(interpreter._get_np_dtype(dtype))
    values = values.astype(np.float32)
    if dtype.name == "bf16":
        bits = values.view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16)
    kind = _torch_type(dtype)
    limit = torch.finfo(kind).max  # a GPU's conversion saturates
    return torch.from_numpy(values).clamp(-limit, limit).to(kind).view(torch.uint8).numpy()


def _widen(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    return TensorHandle(_decode(value.data, value.dtype.scalar), tl.float32)


def _convert(source: Any, dtype: Any, rounding: Any = None) -> Any:
    dtype, values = dtype.scalar, _widen(source).data
    if dtype.is_int() and not dtype.is_bool() and values.dtype.kind == "f":
        return TensorHandle(_saturated(values, interpreter._get_np_dtype(dtype)), dtype)
    data = _encode(values, dtype)
    if rounding in ("rtz", interpreter._ir.ROUNDING_MODE.RTZ):
        went_outwards = np.abs(_decode(data, dtype)) > np.abs(values)
        bits = data.view(f"uint{dtype.primitive_bitwidth}")
        data = (bits - went_outwards).view(data.dtype)
    return TensorHandle(data, dtype)


def _saturated(values: np.ndarray, integer: Any) -> np.ndarray:
    limits, wide = np.iinfo(integer), np.nan_to_num(values.astype(np.float64))
    result = np.clip(wide, limits.min, limits.max).astype(integer)
    return np.where(wide >= limits.max, integer.type(limits.max), result)


def _lifted(operation: Callable[..., Any]) -> Callable[..., Any]:
    def in_float32(*operands: Any) -> Any:
        first = operands[0]
        result = operation(*map(_widen, operands))
        if result.data.dtype == np.bool_:
            result.dtype = tl.int1  # the interpreter gives a comparison its operands' type
            return result
        return _convert(result, first.dtype) if _is_narrow(first) else result

    return in_float32


def _lifted_reduction(method: Callable[..., Any]) -> Callable[..., Any]:
    def in_float32(self: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
        if not block.dtype.is_floating() or block.dtype.primitive_bitwidth >= 32:
            return method(self, block, *args, **kwargs)

        def narrowed(result: Any) -> Any:
            return result.to(block.dtype) if result.dtype.is_floating() else result

        results = method(self, block.to(tl.float32), *args, **kwargs)
        if isinstance(results, (tuple, list)):
            return type(results)(map(narrowed, results))
        return narrowed(results)

    return in_float32


def _dot(a: Any, b: Any, accumulator: Any, *precision: Any) -> Any:
    total = _widen(accumulator).data
    exact = np.float32 if total.dtype == np.float16 else total.dtype
    product = np.matmul(_widen(a).data.astype(exact), _widen(b).data.astype(exact))
    return _convert(TensorHandle(product + total, tl.float64), accumulator.dtype)


def _atomic(original: Callable[..., Any]) -> Callable[..., Any]:
    memory = interpreter._interpreter

    def atomic(operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
        dtype = values.dtype.scalar
        if operation != interpreter._ir.ATOMIC_OP.FADD or dtype.primitive_bitwidth > 16:
            return original(operation, pointers, values, mask, *order)
        addresses, added = pointers.data.ravel(), values.data.ravel()
        before = np.zeros_like(added)
        waiting = np.flatnonzero(np.broadcast_to(mask.data, pointers.data.shape))
        while waiting.size:  # each round takes one of the values for each address
            firsts = np.unique(addresses[waiting], return_index=True)[1]
            now, waiting = waiting[firsts], np.delete(waiting, firsts)
            everywhere = np.ones(now.size, dtype=bool)
            before[now] = memory.load(addresses[now], everywhere, before[now], added.dtype)
            total = _decode(before[now], dtype) + _decode(added[now], dtype)
            memory.store(addresses[now], _encode(total, dtype), everywhere)
        return TensorHandle(before.reshape(pointers.data.shape), dtype)

    return atomic


def _refusing_nan_padding(load: Callable[..., Any]) -> Callable[..., Any]:
    def checked(block: Any, *args: Any, **kwargs: Any) -> Any:
        paddings = (getattr(block, "padding", None), *args, *kwargs.values())
        pads_with_nan = any(str(padding).endswith("PAD_NAN") for padding in paddings)
        if pads_with_nan and block.base.get_element_ty().name in _AS_BITS:
            usage.note("NaN padding of a bfloat16 or float8 block", _NOT_EXACT)
        return load(block, *args, **kwargs)

    return checked


def correct(builder: Any) -> None:
    def wrap(owner: Any, names: str, corrected: Callable[[Any], Any]) -> None:
        for name in names.split():
            if hasattr(owner, name):  # not in every version
                ledger.set_attribute(owner, name, corrected(getattr(owner, name)))

    wrap(builder, _LIFTED, _lifted)
    wrap(builder, "cast_impl create_fp_to_fp", lambda original: _convert)
    wrap(builder, "create_dot", lambda original: _dot)
    wrap(builder, "create_atomic_rmw", _atomic)
    wrap(builder, "create_descriptor_load create_tensor_pointer_load", _refusing_nan_padding)
    wrap(interpreter.ReduceOps, "sum min_max", _lifted_reduction)
    wrap(interpreter.ScanOps, "cumsum cumprod", _lifted_reduction)
    wrap(
        interpreter,
        "_mxfp_value_handle_to_float32",
        lambda unpack: (
            lambda x: _convert(x, tl.float32).data if x.dtype.is_floating() else unpack(x)
        ),
    )
    ledger.set_attribute(builder, "get_bf16", lambda x: _convert(builder.get_fp32(x), tl.bfloat16))
