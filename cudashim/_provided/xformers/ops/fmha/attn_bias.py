"""Masks, described and never built: each says how far a query sees, and where sequences lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from cudashim._ops.attention import Rule

from ._lengths import Movable, _GappySeqInfo, _PaddedSeqLenInfo, _SeqLenInfo

if TYPE_CHECKING:
    from torch.types import Device

_Limits = tuple[int | None, int | None, bool]  # a Rule's left, right and top_left


def _window(size: int) -> int:
    """A window's size counts the query's own key."""
    if size <= 0:
        raise ValueError(f"Expected `window_size > 0`, but window_size={size}")
    return size - 1


class AttentionBias(Movable):
    def _limits(self) -> _Limits:
        raise NotImplementedError

    def _blocks(self, queries: int, keys: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        return [((0, queries), (0, keys))]

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        mask = torch.full(tuple(shape[-2:]), -math.inf, dtype=dtype, device=device)
        rule = Rule(1.0, *self._limits())
        for rows, columns in self._blocks(*shape[-2:]):
            block = mask[slice(*rows), slice(*columns)].zero_()
            band = rule.band(*block.shape)
            hidden = band.hidden(slice(0, band.queries), slice(0, band.keys), mask.device)
            if hidden is not None:
                block.masked_fill_(hidden, -math.inf)
        return self._repeated(mask, tuple(shape))

    def _repeated(self, mask: Tensor, shape: tuple[int, ...]) -> Tensor:
        return mask.expand(shape).contiguous()


class LowerTriangularMask(AttentionBias):
    def _limits(self) -> _Limits:
        return None, 0, True

    def add_bias(self, bias: Tensor) -> LowerTriangularMaskWithTensorBias:
        return LowerTriangularMaskWithTensorBias(bias)


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    def __init__(self, bias: Tensor) -> None:
        self._bias = bias

    def _repeated(self, mask: Tensor, shape: tuple[int, ...]) -> Tensor:
        return mask.expand(shape) + self._bias


class LowerTriangularFromBottomRightMask(AttentionBias):
    def _limits(self) -> _Limits:
        return None, 0, False

    def make_local_attention(self, window_size: int) -> AttentionBias:
        return LowerTriangularFromBottomRightLocalAttentionMask(window_size)


@dataclass
class LowerTriangularFromBottomRightLocalAttentionMask(LowerTriangularFromBottomRightMask):
    _window_size: int

    def __post_init__(self) -> None:
        _window(self._window_size)

    def _limits(self) -> _Limits:
        return _window(self._window_size), 0, False


@dataclass
class LocalAttentionFromBottomRightMask(AttentionBias):
    window_left: int
    window_right: int

    def __post_init__(self) -> None:
        if min(self.window_left, self.window_right) < 0:
            raise ValueError(f"Invalid window value: neither side may be negative in {self}")

    def _limits(self) -> _Limits:
        return self.window_left, self.window_right, False


@dataclass
class _Packed(AttentionBias):
    q_seqinfo: _SeqLenInfo
    k_seqinfo: _SeqLenInfo

    def _limits(self) -> _Limits:
        return None, None, False

    def _blocks(self, queries: int, keys: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        expected = (self.q_seqinfo.seqstart_py[-1], self.k_seqinfo.seqstart_py[-1])
        if (queries, keys) != expected:
            raise ValueError(f"this mask has the shape {expected}, not {(queries, keys)}")
        return list(zip(self.q_seqinfo.intervals(), self.k_seqinfo.intervals(), strict=True))

    def _repeated(self, mask: Tensor, shape: tuple[int, ...]) -> Tensor:
        return mask.expand(shape)

    def _surpluses(self) -> list[int]:
        """How many more queries than keys each sequence has."""
        lengths = zip(self.q_seqinfo.lengths(), self.k_seqinfo.lengths(), strict=True)
        return [queries - keys for queries, keys in lengths]


def _end_to_end(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([batch.flatten(0, 1) for batch in batches])[None]


def _lengths_of(batches: Sequence[Tensor]) -> list[int]:
    return [batch.shape[1] for batch in batches for _ in range(len(batch))]


@dataclass
class BlockDiagonalMask(_Packed):
    _batch_sizes: Sequence[int] | None = None

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int] | None = None,
        *,
        device: Device = None,
    ) -> Any:
        assert kv_seqlen is None or len(q_seqlen) == len(kv_seqlen), (q_seqlen, kv_seqlen)
        queries = keys = _SeqLenInfo.from_seqlens(q_seqlen, device=device)
        if kv_seqlen is not None and kv_seqlen != q_seqlen:
            keys = _SeqLenInfo.from_seqlens(kv_seqlen, device=device)
        return cls(queries, keys)

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor]) -> tuple[Any, Tensor]:
        mask = cls.from_seqlens(_lengths_of(tensors))
        mask._batch_sizes = [len(batch) for batch in tensors]
        return mask, _end_to_end(tensors)

    @classmethod
    def from_tensor_lists_qkv(
        cls,
        tensors_q: Sequence[Tensor],
        tensors_k: Sequence[Tensor],
        tensors_v: Sequence[Tensor] | None = None,
    ) -> tuple[Any, Tensor, Tensor, Tensor | None]:
        sizes = [len(batch) for batch in tensors_q]
        assert sizes == [len(batch) for batch in tensors_k], "the batches of q and k must pair up"
        mask = cls.from_seqlens(_lengths_of(tensors_q), _lengths_of(tensors_k))
        mask._batch_sizes = sizes
        values = None if tensors_v is None else _end_to_end(tensors_v)
        return mask, _end_to_end(tensors_q), _end_to_end(tensors_k), values

    def split_queries(self, tensor: Tensor) -> list[Tensor]:
        return self.q_seqinfo.split(tensor, self._batch_sizes)

    def split_kv(self, tensor: Tensor) -> list[Tensor]:
        return self.k_seqinfo.split(tensor, self._batch_sizes)

    def split(self, tensor: Tensor) -> list[Tensor]:
        assert self.q_seqinfo is self.k_seqinfo, "use split_queries or split_kv"
        return self.split_queries(tensor)

    def _as(self, kind: type, *more: int) -> Any:
        return kind(self.q_seqinfo, self.k_seqinfo, self._batch_sizes, *more)

    def make_causal(self) -> Any:
        return self._as(BlockDiagonalCausalMask)

    def make_causal_from_bottomright(self) -> Any:
        return self._as(BlockDiagonalCausalFromBottomRightMask)

    def make_local_attention(self, window_size: int) -> Any:
        return self._as(BlockDiagonalCausalLocalAttentionMask, window_size)

    def make_local_attention_from_bottomright(self, window_size: int) -> Any:
        return self._as(BlockDiagonalCausalLocalAttentionFromBottomRightMask, window_size)


class BlockDiagonalCausalMask(BlockDiagonalMask):
    def _limits(self) -> _Limits:
        return None, 0, True


@dataclass
class BlockDiagonalCausalFromBottomRightMask(BlockDiagonalMask):
    def __post_init__(self) -> None:
        self._limits()
        for index, surplus in enumerate(self._surpluses()):
            if surplus > 0:
                raise ValueError(
                    f"Block #{index} is short of keys. Expected `num_keys >= num_queries`"
                )

    def _limits(self) -> _Limits:
        return None, 0, False


@dataclass
class BlockDiagonalCausalLocalAttentionMask(BlockDiagonalCausalMask):
    _window_size: int = 0

    def __post_init__(self) -> None:
        if max(self._surpluses(), default=0) > _window(self._window_size):
            raise RuntimeError(f"No keys are attended with sliding window {self._window_size}")

    def _limits(self) -> _Limits:
        return _window(self._window_size), 0, True


@dataclass
class BlockDiagonalCausalLocalAttentionFromBottomRightMask(BlockDiagonalCausalFromBottomRightMask):
    _window_size: int = 0

    def _limits(self) -> _Limits:
        return _window(self._window_size), 0, False


def _padded(q_seqlen: Sequence[int], padding: int, kv_seqlen: Sequence[int], device: Device) -> Any:
    assert len(q_seqlen) == len(kv_seqlen), (q_seqlen, kv_seqlen)
    keys = _PaddedSeqLenInfo.from_seqlens_padded(kv_seqlen, padding, device=device)
    return _SeqLenInfo.from_seqlens(q_seqlen, device=device), keys


class BlockDiagonalPaddedKeysMask(_Packed):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        causal_diagonal: Any = None,
        *,
        device: Device = None,
    ) -> Any:
        """xFormers itself no longer reads `causal_diagonal`."""
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, device))

    def make_paged(self, block_tables: Tensor, page_size: int, paged_type: type) -> Any:
        return paged_type(self.q_seqinfo, self.k_seqinfo, block_tables, page_size)

    def make_local_attention(self, window_left: int, window_right: int) -> Any:
        both = (self.q_seqinfo, self.k_seqinfo)
        return BlockDiagonalLocalAttentionPaddedKeysMask(*both, window_left, window_right)


@dataclass
class BlockDiagonalCausalWithOffsetPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    causal_diagonal: Any = None

    def _limits(self) -> _Limits:
        return None, 0, False


@dataclass
class BlockDiagonalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    window_left: int
    window_right: int

    def _limits(self) -> _Limits:
        return self.window_left, self.window_right, False

    @classmethod
    def from_seqlens_local(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        window_left: int,
        window_right: int,
    ) -> Any:
        padded = BlockDiagonalPaddedKeysMask.from_seqlens(q_seqlen, kv_padding, kv_seqlen)
        return padded.make_local_attention(window_left, window_right)


@dataclass
class BlockDiagonalCausalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    _window_size: int

    def _limits(self) -> _Limits:
        return _window(self._window_size), 0, False

    @classmethod
    def from_seqlens_local(
        cls, q_seqlen: Sequence[int], kv_padding: int, kv_seqlen: Sequence[int], window_size: int
    ) -> Any:
        queries, keys = _padded(q_seqlen, kv_padding, kv_seqlen, None)
        return cls(queries, keys, window_size)


class BlockDiagonalGappyKeysMask(_Packed):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        *,
        device: Device = None,
    ) -> Any:
        assert len(q_seqlen) == len(kv_seqlen), (q_seqlen, kv_seqlen)
        keys = _GappySeqInfo.at(kv_seqstarts, kv_seqlen, device)
        return cls(_SeqLenInfo.from_seqlens(q_seqlen, device=device), keys)

    def make_paged(
        self, block_tables: Tensor, page_size: int, notional_padding: int, paged_type: type
    ) -> Any:
        """This mask's keys are taken to lie in rows of `notional_padding`."""
        if notional_padding % page_size:
            raise ValueError(
                "Notional padding should be divisible by the page size, but got "
                f"{notional_padding=}, {page_size=}."
            )
        keys: Any = self.k_seqinfo
        rows = torch.arange(len(keys.seqstart), dtype=torch.int32, device=keys.seqstart.device)
        starts = keys.seqstart - rows * notional_padding
        listed = [start - row * notional_padding for row, start in enumerate(keys.seqstart_py[:-1])]
        ends = [start + length for start, length in zip(listed, keys.seqlen_py, strict=True)]
        extremes = (keys.max_seqlen, keys.min_seqlen)
        paged = _GappySeqInfo(starts, *extremes, [*listed, -1], keys.seqlen + starts[:-1], ends)
        return paged_type(self.q_seqinfo, paged, block_tables, page_size)


class BlockDiagonalCausalWithOffsetGappyKeysMask(BlockDiagonalGappyKeysMask):
    def _limits(self) -> _Limits:
        return None, 0, False


@dataclass
class _Paged(_Packed):
    """Each sequence has a row of pages, which lie anywhere in the keys."""

    k_seqinfo: _GappySeqInfo
    block_tables: Tensor
    page_size: int

    def _row_starts(self, like: Tensor) -> Tensor:
        rows, pages = self.block_tables.shape
        return torch.arange(rows, device=like.device, dtype=like.dtype) * (pages * self.page_size)

    def _in_rows(self, seqstart: Tensor, seqlen: Tensor) -> tuple[Tensor, Tensor]:
        """Each sequence's start and length, once the rows are laid end to end."""
        return self._row_starts(seqlen), seqlen

    def _blocks(self, queries: int, keys: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        info = self.k_seqinfo
        starts, lengths = (t.tolist() for t in self._in_rows(info.seqstart, info.seqlen))
        spans = [(start, start + length) for start, length in zip(starts, lengths, strict=True)]
        return list(zip(self.q_seqinfo.intervals(), spans, strict=True))

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        pages, size = self.block_tables.flatten().tolist(), self.page_size
        in_rows = super().materialize((shape[-2], len(pages) * size), dtype, device)
        mask = in_rows.new_full((shape[-2], (max(pages) + 1) * size), -math.inf)
        for page, part in zip(pages, in_rows.split(size, 1), strict=True):
            place = mask.narrow(1, max(page, 0) * size, size)
            torch.maximum(place, part, out=place)  # a page may stand in several rows
        return mask.expand(*shape[:-1], -1)


class PagedBlockDiagonalPaddedKeysMask(_Paged):
    _UNPAGED_TYPE: ClassVar[type] = BlockDiagonalPaddedKeysMask

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> Any:
        queries, keys = _padded(q_seqlen, block_tables.shape[1] * page_size, kv_seqlen, device)
        return cls(queries, keys, block_tables, page_size)


class PagedBlockDiagonalCausalWithOffsetPaddedKeysMask(PagedBlockDiagonalPaddedKeysMask):
    _UNPAGED_TYPE = BlockDiagonalCausalWithOffsetPaddedKeysMask

    def _limits(self) -> _Limits:
        return None, 0, False


class PagedBlockDiagonalGappyKeysMask(_Paged):
    """Here `seqstart` and `seqlen` are where a sequence begins and ends in its own row."""

    _UNPAGED_TYPE: ClassVar[type] = BlockDiagonalGappyKeysMask

    def _in_rows(self, seqstart: Tensor, seqlen: Tensor) -> tuple[Tensor, Tensor]:
        return self._row_starts(seqlen) + seqstart[:-1], seqlen - seqstart[:-1]

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> Any:
        device = block_tables.device if device is None else device
        ends = [start + length for start, length in zip(kv_seqstarts, kv_seqlen, strict=True)]
        keys = _GappySeqInfo.at([*kv_seqstarts, -1], ends, device)
        keys.max_seqlen, keys.min_seqlen = max(kv_seqlen), min(kv_seqlen)
        return cls(_SeqLenInfo.from_seqlens(q_seqlen, device=device), keys, block_tables, page_size)


class PagedBlockDiagonalCausalWithOffsetGappyKeysMask(PagedBlockDiagonalGappyKeysMask):
    _UNPAGED_TYPE = BlockDiagonalCausalWithOffsetGappyKeysMask

    def _limits(self) -> _Limits:
        return None, 0, False


VARLEN_BIASES = (BlockDiagonalMask, BlockDiagonalGappyKeysMask, BlockDiagonalPaddedKeysMask, _Paged)
