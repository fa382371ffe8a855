"""Run many programs of a grid in one pass of the interpreter.

An operation costs the interpreter far more than NumPy, whatever its size. So `tl.program_id` gives
the ids of a whole batch, and each value that depends on it gets a leading axis with a row for each
program. Triton's own code sees the shapes of one program, and never knows.

Programs of a grid may run in any order, and so in step too. If they disagree at a branch or a loop,
the batch's writes are undone and each group that agrees starts again. Whatever is not known to work
on a batch, such as a lock, makes them run one at a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from cudashim._core import ledger

from .memory import Memory

_ELEMENTS_IN_A_PASS = 1 << 16  # in its largest block. More would not fit the processor's cache.
_ELEMENTWISE = """add sub mul sdiv udiv idiv srem urem shl lshr ashr and or xor umulhi fadd fsub
    fmul fdiv frem fneg fma fabs iabs precise_divf approx_divf precise_sqrt sqrt rsqrt minsi minui
    maxsi maxui minimumf maximumf minnumf maxnumf clampf select cos sin exp exp2 log log2 erf floor
    ceil si_to_fp ui_to_fp fp_to_si fp_to_ui fp_ext fp_trunc fp_to_fp int_cast bitcast int_to_ptr
    ptr_to_int extern_elementwise assert assume addptr dot join split"""


class OneAtATime(Exception):
    """The kernel does something that a batch cannot."""


class _Diverged(Exception):
    """Holds a value for each program, on which they had to agree."""


class _Pass:
    """The interpreter's state is global, and so is this."""

    memory = Memory()
    ids: np.ndarray | None = None  # x, y and z for each program of the batch, if there is one
    largest_block = 1


def is_batched(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(is_batched, value))
    return getattr(getattr(value, "handle", value), "is_batched", False)


def batched(data: np.ndarray, dtype: tl.dtype) -> TensorHandle:
    """A scalar's data has the shape (programs, 1), since the interpreter's has (1,)."""
    handle = TensorHandle(data, dtype.scalar)
    handle.is_batched = True
    return handle


def agreed(values: np.ndarray) -> Any:
    values = values.ravel()
    if (values != values[0]).any():
        raise _Diverged(values)
    return values[0].item()


def refuse_batch() -> None:
    if _Pass.ids is not None:
        raise OneAtATime


def run_grid(program: Callable[[], object], sizes: Sequence[int], memory: Memory) -> None:
    """The first program runs alone, which shows how large its blocks are."""
    _Pass.memory, _Pass.largest_block = memory, 1
    done, total, may_batch = 0, math.prod(sizes), True
    try:
        while done < total:
            count = max(1, _ELEMENTS_IN_A_PASS // _Pass.largest_block) if done else 1
            numbers = np.arange(done, min(done + count, total))
            # x changes fastest, as on a GPU.
            waiting = [np.stack(np.unravel_index(numbers, sizes, order="F"), 1).astype(np.int32)]
            while waiting:
                ids = waiting.pop()
                if may_batch and len(ids) > 1:
                    try:
                        waiting += reversed(_run_batch(program, ids))
                        continue
                    except Exception:  # if the fault is the kernel's, one program will meet it too
                        may_batch = False
                for place in ids.tolist():
                    interpreter.interpreter_builder.set_grid_idx(*place)
                    program()
            done += count
    finally:
        _Pass.memory = Memory()


def _run_batch(program: Callable[[], object], ids: np.ndarray) -> list[np.ndarray]:
    """Returns the groups that have to run instead, if any."""
    _Pass.ids = ids
    try:
        with _Pass.memory.undone_on_error():
            program()
        return []
    except _Diverged as diverged:
        values = diverged.args[0]
        return [ids[values == value] for value in dict.fromkeys(values.tolist())]
    finally:
        _Pass.ids = None


def _spread(*handles: TensorHandle | None, to_all: bool = False) -> list[Any]:
    """The data of each, in one shape. With `to_all`, that has a row for each program."""
    shapes = [handle.data.shape for handle in handles if handle is not None]
    if to_all and _Pass.ids is not None and not is_batched(handles):
        shapes.append((len(_Pass.ids), *shapes[0]))
    shape = max(shapes, key=len)
    return [
        None if h is None else h.data if h.data.shape == shape else np.broadcast_to(h.data, shape)
        for h in handles
    ]


def _unless_full(mask: np.ndarray | None) -> np.ndarray | None:
    return None if mask is None or mask.all() else mask


def _load(pointers: Any, mask: Any = None, other: Any = None, *hints: Any, **named: Any) -> Any:
    if hints[-1:] == (True,):  # it is volatile, so another program may be meant to write first
        refuse_batch()
    dtype = pointers.get_element_ty()
    addresses, wanted, others = _spread(pointers, mask, other)
    wanted = _unless_full(wanted)
    data = _Pass.memory.load(addresses, wanted, interpreter._get_np_dtype(dtype))
    if wanted is not None and others is not None:
        data = np.where(wanted, data, others.astype(data.dtype, copy=False))
    return (batched if is_batched((pointers, mask, other)) else TensorHandle)(data, dtype)


def _store(pointers: Any, values: Any, mask: Any = None, *hints: Any) -> None:
    addresses, data, wanted = _spread(pointers, values, mask)
    data = data.astype(interpreter._get_np_dtype(values.dtype), copy=False)
    _Pass.memory.store(addresses, _unless_full(wanted), data)


def _add_to_pointers(pointers: Any, offsets: Any) -> Any:
    size = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
    distances = np.multiply(offsets.data, size, dtype=np.int64, casting="unsafe")
    distances = distances.view(np.uint64)
    reused = distances if distances.ndim >= pointers.data.ndim else None
    return TensorHandle(np.add(pointers.data, distances, out=reused), pointers.dtype)


def _atomic(original: Callable[..., Any]) -> Callable[..., Any]:
    def atomic(operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
        operands = (pointers, values, mask)
        arrays = [np.ascontiguousarray(data) for data in _spread(*operands, to_all=True)]
        _Pass.memory.prepare_to_write(arrays[0][arrays[2]], arrays[1].dtype)
        handles = map(TensorHandle, arrays, (operand.dtype for operand in operands))
        before = original(operation, *handles, *order)
        return before if _Pass.ids is None else batched(before.data, before.dtype)

    return atomic


def _compare_and_swap(original: Callable[..., Any]) -> Callable[..., Any]:
    def swap(pointers: Any, expected: Any, *more: Any) -> Any:
        refuse_batch()
        _Pass.memory.prepare_to_write(pointers.data, expected.data.dtype)
        return original(pointers, expected, *more)

    return swap


def _reshaping(original: Callable[..., Any], change: Callable[..., np.ndarray]) -> Any:
    def reshape(*arguments: Any) -> Any:
        if not is_batched(arguments):
            result = original(*arguments)
            _Pass.largest_block = max(_Pass.largest_block, result.data.size)
            return result
        handle = next(each for each in arguments if isinstance(each, TensorHandle))
        data = change(handle.data, *(each for each in arguments if each is not handle))
        _Pass.largest_block = max(_Pass.largest_block, data[0].size)
        return batched(data, handle.dtype)

    return reshape


def _splat(data: np.ndarray, kind: Any) -> np.ndarray:
    shape = [int(size) for size in getattr(kind, "shape", kind)]
    return np.broadcast_to(data.reshape(-1, *[1] * len(shape)), (len(data), *shape))


_RESHAPES: dict[str, Callable[..., np.ndarray]] = {
    "splat": _splat,
    "unsplat": lambda data: data.reshape(-1, 1),
    "broadcast": lambda data, shape: np.broadcast_to(data, (len(data), *shape)),
    "expand_dims": lambda data, axis: np.expand_dims(data, axis + 1),
    "reshape": lambda data, shape, *_: data.reshape(len(data), *(shape or [1])),
    "trans": lambda data, order: data.transpose(0, *(axis + 1 for axis in order)),
}


def _elementwise(original: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy lines up the last axes, so these need only have their results marked."""

    def operation(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        if result is not None and is_batched(arguments):
            for handle in result if isinstance(result, tuple) else [result]:
                handle.is_batched = True
        return result

    return operation


def _unbatched(original: Callable[..., Any], always: bool) -> Callable[..., Any]:
    def operation(*arguments: Any, **named: Any) -> Any:
        if is_batched(arguments) or (always and _Pass.ids is not None):
            raise OneAtATime
        return original(*arguments, **named)

    return operation


def _program_id(original: Callable[[int], Any]) -> Callable[[int], Any]:
    return lambda axis: (
        original(axis) if _Pass.ids is None else batched(_Pass.ids[:, axis, None], tl.int32)
    )


def counters(start: tl.tensor, stop: tl.tensor, step: tl.tensor) -> Iterator[tl.tensor]:
    """The values of a loop's counter, where programs differ in its bounds but not in its length."""
    first, end, stride = (each.handle.data.astype(np.int64) for each in (start, stop, step))
    for _ in range(agreed(np.maximum(0, -((first - end) // stride)))):
        yield start
        start = start + step


def install(builder: Any) -> None:
    """After the other corrections of the builder, which then see arrays with one more axis."""
    put = functools.partial(ledger.set_attribute, builder)
    put("create_addptr", _add_to_pointers)
    put("create_join", lambda a, b: TensorHandle(np.stack(_spread(a, b), -1), a.dtype.scalar))
    own: dict[str, Callable[[Any], Any]] = {
        "get_program_id": _program_id,
        "load": lambda _: lambda pointers, *hints: _load(pointers, None, None, *hints),
        "store": lambda _: lambda pointers, values, *hints: _store(pointers, values),
        "masked_load": lambda _: _load,
        "masked_store": lambda _: _store,
        "atomic_rmw": _atomic,
        "atomic_cas": _compare_and_swap,
        **{name: functools.partial(_reshaping, change=how) for name, how in _RESHAPES.items()},
        **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    }
    for method in dir(builder):
        name = method.removeprefix("create_")
        if name != method:
            has_effects = name == "print" or name.startswith(("atomic", "descriptor_reduce"))
            refusing = functools.partial(_unbatched, always=has_effects)
            wrap = own.get(name, _elementwise if name[1:4] == "cmp" else refusing)
            put(method, wrap(getattr(builder, method)))
    _answer_for_batches(tl.tensor)


def _answer_for_batches(tensor: Any) -> None:
    """The interpreter's own versions of these read a value's data, and not through the builder."""
    as_bool = tensor.__bool__

    def truth(self: tl.tensor) -> bool:
        if not is_batched(self):
            return bool(as_bool(self))
        return self.handle.data[0].size > 1 or bool(agreed(self.handle.data != 0))

    def index(self: tl.tensor) -> int:
        return int(agreed(self.handle.data) if is_batched(self) else self.handle.data.item())

    ledger.set_attribute(tensor, "__bool__", truth)
    ledger.set_attribute(tensor, "__index__", index)
    ledger.set_attribute(tensor, "T", property(lambda block: tl.trans(block, 1, 0)))
