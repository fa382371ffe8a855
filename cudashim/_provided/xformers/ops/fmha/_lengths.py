"""Where the sequences of a packed batch lie."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from cudashim._core import state

if TYPE_CHECKING:
    from torch.types import Device

_Holder = TypeVar("_Holder", bound="Movable")


class Movable:
    def to(self: _Holder, device: Device) -> _Holder:
        moved = object.__new__(type(self))
        copies: dict[int, Any] = {}  # queries and keys that share their lengths still do
        for name, value in vars(self).items():
            if isinstance(value, (Tensor, Movable)):
                value = copies.setdefault(id(value), value.to(device))
            setattr(moved, name, value)
        return moved


def _tensor(values: Sequence[int], device: Device) -> Tensor:
    if device is None and state.patched and state.bound().device_count():
        device = "cuda"
    return torch.tensor(values, dtype=torch.int32, device=device)


@dataclass
class _SeqLenInfo(Movable):
    seqstart: Tensor
    max_seqlen: int
    min_seqlen: int
    seqstart_py: list[int]

    def intervals(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(self.seqstart_py)

    def lengths(self) -> list[int]:
        return [end - start for start, end in self.intervals()]

    @classmethod
    def from_seqlens(cls, seqlens: Iterable[int], *, device: Device = None) -> _SeqLenInfo:
        assert not isinstance(seqlens, Tensor), "the lengths must be a list, not a tensor"
        lengths = [int(length) for length in seqlens]
        starts = [0, *itertools.accumulate(lengths)]
        extremes = (max(lengths, default=-1), min(lengths, default=-1))
        return cls(_tensor(starts, device), *extremes, starts)

    def split(self, x: Tensor, batch_sizes: Sequence[int] | None = None) -> list[Tensor]:
        starts = self.seqstart_py
        if x.shape[:2] != (1, starts[-1]):
            raise ValueError(
                f"Invalid `torch.Tensor` of shape {x.shape}, expected format (B, M, *) with B=1 "
                f"and M={starts[-1]}"
            )
        batch_sizes = batch_sizes or [1] * (len(starts) - 1)
        edges = itertools.pairwise([0, *itertools.accumulate(batch_sizes)])
        parts = x.split([starts[last] - starts[first] for first, last in edges], 1)
        return [
            part.reshape(size, part.shape[1] // size, *x.shape[2:])
            for part, size in zip(parts, batch_sizes, strict=True)
        ]


@dataclass
class _GappySeqInfo(_SeqLenInfo):
    """Each sequence may stop short of the next one's start."""

    seqlen: Tensor
    seqlen_py: list[int]

    def intervals(self) -> Iterator[tuple[int, int]]:
        return (
            (start, start + length)
            for start, length in zip(self.seqstart_py, self.seqlen_py, strict=False)
        )

    @staticmethod
    def at(starts: Sequence[int], seqlens: Sequence[int], device: Device) -> _GappySeqInfo:
        assert not isinstance(seqlens, Tensor), "the lengths must be a list, not a tensor"
        if not seqlens or len(starts) != len(seqlens) + 1:
            raise ValueError("there must be one more start than there are lengths, and a length")
        packed = (_tensor(starts, device), max(seqlens), min(seqlens), list(starts))
        return _GappySeqInfo(*packed, _tensor(seqlens, device), list(seqlens))


@dataclass
class _PaddedSeqLenInfo(_GappySeqInfo):
    padding: int

    @classmethod
    def from_seqlens_padded(
        cls, seqlens: Sequence[int], padding: int, *, device: Device = None
    ) -> _PaddedSeqLenInfo:
        assert all(n <= padding for n in seqlens), f"Seqlens {seqlens} Padding {padding}"
        gappy = cls.at([row * padding for row in range(len(seqlens) + 1)], seqlens, device)
        fields = {field.name: getattr(gappy, field.name) for field in dataclasses.fields(gappy)}
        return cls(**fields, padding=padding)
