"""flash_attn's checks, with its messages, and its options in the attention core's terms."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cudashim._ops.attention import Packing, Rule, chunked
from cudashim._ops.attention.cache import from_pages
from cudashim._ops.attention.problem import read
from cudashim._ops.common import is_off_device, require

from ._releases import is_before

_HALVES = (torch.float16, torch.bfloat16)
_TOP_LEFT = is_before("2.1")
_PADS_LSE = is_before("2.6")
NO_PAGES_WITH_LEFTPAD = "We don't support Paged KV and leftpad_k running at the same time yet"


def check_tensors(q: Tensor, k: Tensor, v: Tensor, dims: int, same_batch: bool = True) -> None:
    """`dims` is 3 for packed queries. A cache has 4, and any number of rows."""
    dtype, shape, key_shape = q.dtype, q.shape, k.shape
    if dims == len(shape) == len(key_shape) == 4 and dtype in _HALVES:  # quickly, for what is usual
        batch, _, heads, dim = shape
        rows, _, key_heads, key_dim = key_shape
        fits = 0 < batch == rows and dim == key_dim <= 256 and key_heads and not heads % key_heads
        if fits and k.dtype is v.dtype is dtype and v.shape == key_shape:
            if not (q.is_cpu or k.is_cpu or v.is_cpu):
                return
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if is_off_device(tensor):
            raise RuntimeError(f"{name} must be on CUDA")
    require(
        dtype in _HALVES,
        "FlashAttention only support fp16 and bf16 data type",
    )
    require(k.dtype == q.dtype, "query and key must have the same dtype")
    require(v.dtype == q.dtype, "query and value must have the same dtype")
    leading = "batch_size, seqlen_{}" if dims == 4 else "total_{}"
    if q.ndim != dims:
        raise RuntimeError(f"q must have shape ({leading.format('q')}, num_heads, head_size)")
    key_dims = dims if same_batch else 4
    other_batch = same_batch and dims == 4 and k.ndim == 4 and k.shape[0] != q.shape[0]
    if k.ndim != key_dims or k.shape[-1] != q.shape[-1] or other_batch:
        raise RuntimeError(f"k must have shape ({leading.format('k')}, num_heads_k, head_size)")
    if v.shape != k.shape:
        raise RuntimeError(f"v must have shape ({leading.format('k')}, num_heads_k, head_size)")
    require(dims == 3 or q.shape[0] > 0, "batch size must be positive")
    require(q.shape[-1] <= 256, "FlashAttention forward only supports head dimension at most 256")
    require(
        k.shape[-2] > 0 and q.shape[-2] % k.shape[-2] == 0,
        "Number of heads in key/value must divide number of heads in query",
    )


def check_integers(name: str, tensor: Tensor, length: int, dims: int = 1) -> None:
    require(tensor.dtype == torch.int32, f"{name} must have dtype int32")
    require(not is_off_device(tensor), f"{name} must be on CUDA")
    if tensor.ndim != dims or tensor.shape[0] != length:
        raise RuntimeError(f"{name} must have shape ({length}{', ...' * (dims - 1)})")


def check_pages(block_table: Tensor, cache: Tensor, sequences: int) -> None:
    check_integers("block_table", block_table, sequences, dims=2)
    require(cache.shape[1] % 256 == 0, "Paged KV cache block size must be divisible by 256")


def rule_for(
    q: Tensor,
    sequences: int,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size: Sequence[int],
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool = False,
) -> Rule:
    require(0 <= dropout_p < 1, "dropout_p must be at least 0 and less than 1")
    require(softcap <= 0 or not dropout_p, "Softcapping does not support dropout for now")
    if alibi_slopes is not None:
        require(alibi_slopes.dtype == torch.float32, "ALiBi slopes must have dtype fp32")
        require(
            alibi_slopes.shape in ((q.shape[-2],), (sequences, q.shape[-2])),
            "alibi_slopes must have shape (num_heads) or (batch_size, num_heads)",
        )
        alibi_slopes = alibi_slopes.detach().reshape(-1, q.shape[-2])
    left, right = window_size[0], 0 if causal else window_size[1]
    return Rule(
        q.shape[-1] ** -0.5 if softmax_scale is None else float(softmax_scale),
        int(left) if left >= 0 else None,
        int(right) if right >= 0 else None,
        _TOP_LEFT,
        float(dropout_p),
        float(softcap) if softcap > 0 else 0.0,
        bool(deterministic),
        alibi_slopes,
    )


def packing_for(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor) -> Packing:
    require(cu_seqlens_q.numel() > 1, "batch size must be positive")
    check_integers("cu_seqlens_q", cu_seqlens_q, cu_seqlens_q.numel())
    check_integers("cu_seqlens_k", cu_seqlens_k, cu_seqlens_q.numel())
    return Packing(cu_seqlens_q, cu_seqlens_k)


def unpaged(
    k: Tensor, v: Tensor, block_table: Tensor, packing: Packing
) -> tuple[Tensor, Tensor, Packing]:
    check_pages(block_table, k, len(packing.q_starts) - 1)
    lengths = packing.k_starts.diff() if packing.k_lengths is None else packing.k_lengths
    if not torch.compiler.is_compiling():
        longest = max(read(lengths, "sequence lengths"))
        require(longest <= block_table.shape[1] * k.shape[1], "block_table has too few pages")
        block_table = block_table[:, : max(1, -(-longest // k.shape[1]))]
    k, v = from_pages(k, block_table), from_pages(v, block_table)
    starts = [row * k.shape[1] for row in range(k.shape[0])]
    return k.flatten(0, 1), v.flatten(0, 1), Packing(packing.q_starts, starts, lengths)


def published_lse(lse: Tensor, packing: Packing | None, max_seqlen_q: int = 0) -> Tensor:
    """A query with no key has +inf. Packed, it is (heads, total), or padded before 2.6."""
    lse = lse.masked_fill(lse.isneginf(), torch.inf)
    if packing is None:
        return lse
    if not _PADS_LSE:
        return lse[0]
    places = packing.q_starts[:-1, None] + torch.arange(max_seqlen_q, device=lse.device)
    return lse[0][:, places.clamp_max(lse.shape[-1] - 1)].transpose(0, 1).contiguous()


def packed_lse(lse: Tensor, packing: Packing, total_q: int) -> Tensor:
    """The reverse of `published_lse`."""
    if lse.ndim == 2:
        return lse[None]
    used = torch.arange(lse.shape[-1], device=lse.device) < packing.q_starts.diff()[:, None]
    packed = lse.transpose(0, 1)[:, used]
    return torch.nn.functional.pad(packed, (0, total_q - packed.shape[1]))[None]


def dropout_weights(
    q: Tensor, k: Tensor, rule: Rule, packing: Packing | None, seed: Tensor, longest: Sequence[int]
) -> Tensor:
    """What flash_attn calls S_dmask: the weights, scaled in each row, and negative where dropped.

    Without dropout it is empty. `longest` is the most queries, and keys, that a sequence has.
    """
    if not rule.dropout:
        return q.new_empty(0)
    runs = packing and packing.runs(q.shape[1], k.shape[1])
    queries, keys = (length + -length % 128 for length in longest)
    return chunked.signed_weights(q, k, rule, runs, seed, queries, keys)
