"""What FlashAttention 3's functions return, which changed in July 2025.

Until then it was the result and the log-sum-exp, and programs such as Wan2.1 take `[0]`. Since
then it is the result alone. The pair is the default because a program that wants the other fails
at once, whereas `[0]` of a tensor is silently its first row.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NoReturn

import torch
from packaging.version import Version
from torch import Tensor

from cudashim._provided import version_of

from ._problem import Problem

Result = Tensor | tuple[Tensor, ...]
_RETURNS_PAIR = Version(version_of("flash_attn_interface")) < Version("3.0.0")


class _Pair(tuple[Tensor, Tensor]):
    """Computes the log-sum-exp only if it is taken: no fused kernel gives it, and few want it."""

    _problem: Problem

    @functools.cached_property
    def _both(self) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            return self[0], self._problem.solve(with_lse=True)[1]

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        return super().__getitem__(0) if index == 0 else self._both[index]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._both)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"FlashAttention 3.0.0b1 returns a pair, which has no {name!r}. If the program expects "
            "the result alone, run it with --provide flash_attn_interface==3.0.0"
        )


def returned(problem: Problem, with_lse: bool | None) -> Result:
    """A program that passes `return_attn_probs` was written after the change."""
    if with_lse or (with_lse is None and _RETURNS_PAIR and torch.compiler.is_compiling()):
        return problem.solve(with_lse=True)
    (out,) = problem.solve(with_lse=False)
    if with_lse is not None or not _RETURNS_PAIR:
        return out
    pair = _Pair((out, None))  # type: ignore[arg-type]
    pair._problem = problem
    return pair
