"""Products of sparse matrices, for a device that has sparse tensors but no kernel for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._core import dispatch, patcher, private, usage
from ..._core.registry import Hook, Kernel, Record, emulated
from ..._ops import host_route
from ..records import once_bound

if TYPE_CHECKING:
    from torch._ops import OpOverload

_BY_ROWS = emulated("the device has no kernel for it, so rows are gathered and added")
_ELEMENTS_AT_ONCE = 2**24  # of the gathered rows, which would else take entries x columns


def _result(value: Tensor, out: Tensor | None) -> Tensor:
    return value if out is None else out.resize_(value.shape).copy_(value)


def _on_host(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return host_route.compute(op, args, kwargs, host_route.NO_KERNEL)


def _is_sparse_matrix(tensor: Tensor) -> bool:
    layouts = torch.sparse_coo, torch.sparse_csr
    return tensor.layout in layouts and tensor.dim() == tensor.sparse_dim() == 2


def _entries(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and values. An entry may come twice, and then counts twice."""
    if matrix.is_sparse:
        return matrix._indices()[0], matrix._indices()[1], matrix._values()
    counts, values = matrix.crow_indices().diff().long(), matrix.values()
    rows = torch.repeat_interleave(counts, output_size=len(values))
    return rows, matrix.col_indices().long(), values


def _multiply(first: Tensor, second: Tensor) -> Tensor:
    """One of the two is dense."""
    is_mirrored = first.layout is torch.strided
    rows, columns, values = _entries(second if is_mirrored else first)
    dense, height = (first.T, second.shape[1]) if is_mirrored else (second, len(first))
    if is_mirrored:
        rows, columns = columns, rows
    # As on CUDA, 16-bit products are summed in float32.
    dtype = torch.float32 if dense.dtype in (torch.float16, torch.bfloat16) else dense.dtype
    total = dense.new_zeros(height, dense.shape[1], dtype=dtype)
    step = max(1, _ELEMENTS_AT_ONCE // max(1, dense.shape[1]))
    for start in range(0, len(values), step):
        part = slice(start, start + step)
        terms = dense.index_select(0, columns[part]).to(dtype) * values[part, None]
        total.index_add_(0, rows[part], terms)
    return total.T.contiguous() if is_mirrored else total


def _addmm(op: OpOverload, added: Tensor, first: Tensor, second: Tensor, **options: Any) -> Any:
    dense = [tensor.layout is torch.strided and tensor.dim() == 2 for tensor in (first, second)]
    is_simple = any(dense) and _is_sparse_matrix(second if dense[0] else first)
    fits = is_simple and first.shape[1] == second.shape[0] and first.dtype == second.dtype
    if not fits or added.layout is not torch.strided or added.dtype != first.dtype:
        return _on_host(op, added, first, second, **options)  # which also words the errors
    host_route.common_device(host_route.tensors_in(added, first, second, options.get("out")))
    usage.note(f"torch.ops.{op}", _BY_ROWS)
    total = _multiply(first, second).mul_(options.get("alpha", 1))
    if beta := options.get("beta", 1):  # with 0, even a NaN is left out
        total.add_(added, alpha=beta)
    return _result(total.to(first.dtype), options.get("out"))


def _addmm_(op: OpOverload, added: Tensor, *matrices: Tensor, **options: Any) -> Any:
    return _addmm(torch.ops.aten.addmm.out, added, *matrices, **options, out=added)


def _mm(op: OpOverload, first: Tensor, second: Tensor, **options: Any) -> Any:
    if torch.strided not in (first.layout, second.layout):
        return _on_host(op, first, second, **options)
    nothing = torch.zeros((), dtype=first.dtype, device=first.device)
    return _addmm(torch.ops.aten.addmm.default, nothing, first, second, **options, beta=0)


_KERNELS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("addmm", "addmm.out"), _addmm),
    **dict.fromkeys(("mm", "mm.out"), _mm),
    "addmm_": _addmm_,
    **dict.fromkeys(
        """addmv.out bmm bmm.out hspmm hspmm.out _sparse_sparse_matmul sparse_sampled_addmm
        sparse_sampled_addmm.out""".split(),
        _on_host,
    ),
}


def _register_what_is_missing(module: ModuleType) -> None:
    has_kernel = dispatch.has_kernel
    for layout in ("Sparse", "SparseCsr"):
        key = dispatch.own_key(layout)
        if not dispatch.is_key(key) or not has_kernel("aten::values", key):
            continue
        patcher.apply(
            Kernel(f"aten::{name}", key, functools.partial(_without_autocast, function))
            for name, function in _KERNELS.items()
            if has_kernel(f"aten::{name}", f"{layout}CPU") and not has_kernel(f"aten::{name}", key)
        )


def _without_autocast(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with private.DisableAutocast():
        return function(*args, **kwargs)


PATCHES: list[Record] = [Hook("torch", _register_what_is_missing, only_if=once_bound)]
