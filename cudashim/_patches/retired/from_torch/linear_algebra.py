"""The linear algebra that `torch.linalg` replaced. Solvers take the right-hand side first."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, linalg

from ..records import Gone, Retired, given
from .shorthands import in_place_of_stubs, into, restored, return_type

_Symeig = return_type("symeig", "eigenvalues eigenvectors")
_Eig = return_type("eig", "eigenvalues eigenvectors")
_Solve = return_type("solve", "solution LU")
_Lstsq = return_type("lstsq", "solution QR")
_QR = return_type("qr", "Q R")


def symeig(
    input: Tensor, eigenvectors: bool = False, upper: bool = True, *, out: Any = None
) -> Any:
    triangle = "U" if upper else "L"
    if eigenvectors:
        return into(out, _Symeig(*linalg.eigh(input, triangle)))
    values = linalg.eigvalsh(input, triangle)
    return into(out, _Symeig(values, input.new_empty(0)))


def eig(input: Tensor, eigenvectors: bool = False, *, out: Any = None) -> Any:
    """For a real matrix, eigenvalues are pairs, and eigenvectors are packed as LAPACK packs them:
    the two columns of a conjugate pair hold the first one's real and imaginary parts.
    """
    if input.dim() != 2:
        raise RuntimeError("A should be 2 dimensional")
    if input.size(0) != input.size(1):
        raise RuntimeError("A should be square")
    if not bool(input.isfinite().all()):  # today's `linalg.eigvals` can crash in MKL on these
        raise RuntimeError("A should not contain infs or NaNs")
    values, vectors = (
        linalg.eig(input) if eigenvectors else (linalg.eigvals(input), input.new_empty(0))
    )
    if not input.is_complex():
        if eigenvectors:
            vectors = torch.where(values.imag < 0, -vectors.imag, vectors.real).mT.contiguous().mT
        values = torch.stack([values.real, values.imag], dim=1)
    return into(out, _Eig(values, vectors))


def solve(input: Tensor, A: Tensor, *, out: Any = None) -> Any:
    if min(input.dim(), A.dim()) < 2:
        raise RuntimeError("B and A should have at least 2 dimensions")
    # Expanded, or `linalg.solve` would take some matrices for batches of vectors.
    batch = torch.broadcast_shapes(input.shape[:-2], A.shape[:-2])
    A, input = A.expand(*batch, -1, -1), input.expand(*batch, -1, -1)
    solution = linalg.solve(A, input)
    return into(out, _Solve(solution, linalg.lu_factor(A.detach())[0]))


def lstsq(input: Tensor, A: Tensor, *, out: Any = None) -> Any:
    """As LAPACK's gels: below the solution of a tall system come rows whose squares sum to the
    residual, and a wide system gets its solution of least norm.
    """
    if A.dim() != 2 or input.dim() not in (1, 2):
        raise RuntimeError("A should be 2 dimensional, and b 1 or 2 dimensional")
    right = input.unsqueeze(1) if input.dim() == 1 else input
    rows, columns = A.shape
    if right.size(0) != rows:
        raise RuntimeError(
            f"Expected A and b to have same size at dim 0, but A has {rows} rows and B has "
            f"{right.size(0)} rows"
        )
    if rows >= columns:
        factors, scales = torch.geqrf(A)
        rotated = torch.ormqr(factors, scales, right, transpose=True)
        top = linalg.solve_triangular(factors[:columns], rotated[:columns], upper=True)
        return into(out, _Lstsq(torch.cat([top, rotated[columns:]]), factors))
    factors, scales = torch.geqrf(A.mH)
    top = linalg.solve_triangular(factors[:rows].mH, right, upper=False)
    padded = torch.cat([top, top.new_zeros(columns - rows, top.size(1))])
    return into(out, _Lstsq(torch.ormqr(factors, scales, padded), factors.mH.resolve_conj()))


def matrix_rank(
    input: Tensor, tol: float | None = None, symmetric: bool = False, *, out: Any = None
) -> Tensor:
    if isinstance(tol, bool):  # matrix_rank(input, symmetric)
        tol, symmetric = None, tol
    # Not linalg.matrix_rank, which makes its tolerances in float64 on the device.
    values = linalg.eigvalsh(input, "U").abs() if symmetric else linalg.svdvals(input)
    limit: Tensor | float | None = tol
    if limit is None:
        largest = values.amax(-1, keepdim=True) if values.shape[-1] else 0.0
        limit = largest * max(input.shape[-2:]) * torch.finfo(values.dtype).eps
    return into(out, (values > limit).sum(-1))


def qr(input: Tensor, some: bool = True, *, out: Any = None) -> Any:
    return into(out, _QR(*linalg.qr(input, "reduced" if some else "complete")))


def cholesky(input: Tensor, upper: bool = False, *, out: Any = None) -> Tensor:
    return into(out, linalg.cholesky(input, upper=upper))


# torch 1.1 and earlier used LAPACK's names, where `upper` is true by default.


def potrf(a: Tensor, upper: bool = True, out: Any = None) -> Tensor:
    return cholesky(a, upper, out=out)


def potrs(b: Tensor, u: Tensor, upper: bool = True, out: Any = None) -> Tensor:
    return into(out, torch.cholesky_solve(b, u, upper))


def potri(a: Tensor, upper: bool = True, out: Any = None) -> Tensor:
    return into(out, torch.cholesky_inverse(a, upper))


def gesv(b: Tensor, A: Tensor, out: Any = None) -> Any:
    return solve(b, A, out=out)


def trtrs(
    b: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    out: Any = None,
) -> Any:
    return torch.triangular_solve(b, A, upper, transpose, unitriangular, out=out)


def btrifact(A: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor]:
    return tuple(linalg.lu_factor(A, pivot=pivot))


def btrifact_with_info(A: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    return tuple(linalg.lu_factor_ex(A, pivot=pivot))


def btrisolve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor, out: Any = None) -> Tensor:
    solution = linalg.lu_solve(LU_data, LU_pivots, b.unsqueeze(-1) if b.dim() == 2 else b)
    return into(out, solution.reshape(b.shape))


RETIRED: list[Retired] = [
    *in_place_of_stubs("symeig", "torch 2.0", symeig),
    *in_place_of_stubs("eig", "torch 1.13", eig),
    *in_place_of_stubs("solve", "torch 1.12", solve),
    *in_place_of_stubs("lstsq", "torch 1.13", lstsq),
    *in_place_of_stubs("matrix_rank", "torch 1.13", matrix_rank)[:1],  # it was never a method
    *in_place_of_stubs("qr", "torch 2.14", qr),
    *in_place_of_stubs("cholesky", "torch 2.14", cholesky),
    given("torch.return_types:symeig", "torch 2.0", _Symeig),
    given("torch.return_types:eig", "torch 1.13", _Eig),
    given("torch.return_types:solve", "torch 1.12", _Solve),
    given("torch.return_types:lstsq", "torch 1.13", _Lstsq),
    given("torch.return_types:qr", "torch 2.14", _QR),
    *(
        record
        for function in (potrf, potrs, potri, gesv, trtrs, btrifact, btrifact_with_info, btrisolve)
        for record in restored(function.__name__, "torch 1.2", function)
    ),
    given("torch:btriunpack", "torch 1.2", torch.lu_unpack),
    *restored("gels", "torch 1.3", lstsq),
    Gone("torch:pstrf", "torch 1.2", "torch has no pivoted Cholesky factorisation. Use SciPy's."),
]
