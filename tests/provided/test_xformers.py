"""xformers' operators against float64."""

import copy
import random
from functools import partial

import pytest
import torch
from harness import program
from torch.nn import functional as F

from tests.provided import reference as ref


@program("sim", "npu", flags=ref.PROVIDE)
def test_masks():
    from xformers.ops import memory_efficient_attention
    from xformers.ops.fmha import attn_bias as masks

    def check(mask, queries, keys, blocks, sees):
        """A block is (first query, queries, first key, keys). `sees` gets both alignments' distances."""
        bias = torch.full((queries, keys), -torch.inf)
        for q_start, n_q, k_start, n_k in blocks:
            ahead = torch.arange(n_k) - torch.arange(n_q)[:, None]
            block = bias[q_start : q_start + n_q, k_start : k_start + n_k]
            block.masked_fill_(sees(ahead, ahead - n_k + n_q), 0)
        assert torch.equal(mask.materialize((1, queries, keys))[0], bias), mask
        inputs = [
            torch.randn(1, n, 2, dim).half() for n, dim in ((queries, 16), (keys, 16), (keys, 8))
        ]
        ours = partial(memory_efficient_attention, attn_bias=mask.to("cuda"))
        ref.agree(ours, partial(ref.attention, bias=bias), inputs, mask)

    kinds = {
        "all": lambda top, end: top == top,
        "top": lambda top, end: top <= 0,
        "end": lambda top, end: end <= 0,
        "top 3": lambda top, end: (top <= 0) & (top > -3),
        "end 3": lambda top, end: (end <= 0) & (end > -3),
        "around": lambda top, end: (end >= -2) & (end <= 1),
    }
    torch.manual_seed(0)
    for n_q, n_k in ((6, 6), (4, 9), (9, 4)):
        for mask, kind in (
            (masks.LowerTriangularMask(), "top"),
            (masks.LowerTriangularFromBottomRightMask(), "end"),
            (masks.LowerTriangularFromBottomRightMask().make_local_attention(3), "end 3"),
            (masks.LocalAttentionFromBottomRightMask(2, 1), "around"),
        ):
            check(mask, n_q, n_k, [(0, n_q, 0, n_k)], kinds[kind])

    lengths = ([2, 2, 5], [4, 4, 6])
    diagonal = masks.BlockDiagonalMask.from_seqlens(*lengths)
    padded = (lengths[0], 7, lengths[1])
    gappy = (lengths[0], [9, 1, 3, 14], lengths[1])
    for mask, starts, kind in (
        (diagonal, (0, 4, 8, 14), "all"),
        (diagonal.make_causal(), (0, 4, 8, 14), "top"),
        (diagonal.make_causal_from_bottomright(), (0, 4, 8, 14), "end"),
        (diagonal.make_local_attention(3), (0, 4, 8, 14), "top 3"),
        (diagonal.make_local_attention_from_bottomright(3), (0, 4, 8, 14), "end 3"),
        (masks.BlockDiagonalPaddedKeysMask.from_seqlens(*padded), (0, 7, 14, 21), "all"),
        (
            masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens(*padded),
            (0, 7, 14, 21),
            "end",
        ),
        (
            masks.BlockDiagonalCausalLocalAttentionPaddedKeysMask.from_seqlens_local(*padded, 3),
            (0, 7, 14, 21),
            "end 3",
        ),
        (
            masks.BlockDiagonalLocalAttentionPaddedKeysMask.from_seqlens_local(*padded, 2, 1),
            (0, 7, 14, 21),
            "around",
        ),
        (masks.BlockDiagonalGappyKeysMask.from_seqlens(*gappy), gappy[1], "all"),
        (masks.BlockDiagonalCausalWithOffsetGappyKeysMask.from_seqlens(*gappy), gappy[1], "end"),
    ):
        check(
            mask,
            9,
            starts[-1],
            zip((0, 2, 4), lengths[0], starts, lengths[1], strict=False),
            kinds[kind],
        )

    q, kv = torch.randn(1, 3, 2, 8).half(), torch.randn(2, 1, 12, 2, 8).half()
    table = torch.tensor([[2, 0], [1, 3]], dtype=torch.int32, device="cuda")
    paged = masks.PagedBlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens(
        [1, 2], [5, 3], table, 3
    )
    k, v = kv[:, 0, [6, 7, 8, 0, 1, 3, 4, 5]].double()
    want = ref.packed(q[0].double(), k, v, [1, 2], [5, 3], causal=True)
    ref.close(memory_efficient_attention(q.cuda(), *kv.cuda(), paged)[0], want, 3e-3)


@program("sim", flags=ref.PROVIDE)
def test_layouts_and_tensor_biases():
    from xformers.ops import LowerTriangularMask, memory_efficient_attention

    rng = random.Random(0)
    torch.manual_seed(0)
    for n_q, n_k in [(rng.randint(1, 20), rng.randint(1, 20)) for _ in range(30)] + [(300, 320)]:
        heads = rng.choice([(), (3,), (2, 3)]) if n_q < 300 else (2, 3)
        dtype = rng.choice(list(ref.TOLERANCE))
        causal = bool(heads) and rng.random() < 0.4
        shared = (*heads[:-1], 1) if len(heads) == 2 else heads
        q = torch.randn(2, n_q, *heads, 8).to(dtype)
        k, v = torch.randn(2, 2, n_k, *shared, 8).to(dtype)

        def ours(q, k, v, bias, heads=heads, causal=causal):
            k, v = (t.expand(2, -1, *heads, 8) for t in (k, v))
            bias = LowerTriangularMask().add_bias(bias) if causal else bias
            return memory_efficient_attention(q, k, v, bias, scale=0.3)

        def want(q, k, v, bias, causal=causal):
            bias = bias.reshape(2, -1, *bias.shape[-2:])
            if causal:
                bias = bias + torch.full(bias.shape[-2:], -torch.inf).triu(1)
            flat = (t.reshape(*t.shape[:2], -1, 8) for t in (q, k, v))
            return ref.attention(*flat, scale=0.3, bias=bias).view(q.shape)

        inputs = [q, k, v, torch.randn(2, *heads, n_q, n_k).to(dtype)]
        assert ref.agree(ours, want, inputs, (q.shape, k.shape)).is_contiguous()
        without_gradients = ours(*(t.cuda() for t in inputs))
        ref.close(without_gradients, want(*(t.double() for t in inputs)), ref.TOLERANCE[dtype])


@program(flags=ref.PROVIDE)
def test_passes_by_hand():
    from xformers.ops import fmha

    q, k, v, grad = torch.randn(4, 2, 6, 3, 8)
    leaves = [t.double().requires_grad_() for t in (q, k, v)]
    want = ref.attention(*leaves)
    want.backward(grad.double())
    q, k, v = q.cuda(), k.cuda(), v.cuda()
    parts = [
        fmha.memory_efficient_attention_partial(q, k[:, s], v[:, s])
        for s in (slice(2), slice(2, 6))
    ]
    out, lse = fmha.merge_attentions(*zip(*parts, strict=True))
    ref.close(out, want.detach(), 1e-5)
    torch.testing.assert_close(
        lse, fmha.memory_efficient_attention_forward_requires_grad(q, k, v)[1]
    )
    grads = fmha.memory_efficient_attention_backward(grad.cuda(), out, lse, q, k, v)
    for got, leaf in zip(grads, leaves, strict=True):
        ref.close(got, leaf.grad, 1e-5)


@program(flags=ref.PROVIDE)
def test_other_operators():
    from xformers import ops

    index = torch.tensor([3, 0])
    ref.agree(
        lambda x, source, scaling: ops.scaled_index_add(x * 1, index.cuda(), source, scaling, 0.5),
        lambda x, source, scaling: x.index_put((index,), x[index] + 0.5 * scaling * source),
        [torch.randn(4, 2, 8).half(), torch.randn(2, 2, 8).half(), torch.randn(8)],
    )
    ref.agree(
        lambda a, b: ops.index_select_cat([a, b], [index.cuda(), index[1:].cuda()]),
        lambda a, b: torch.cat((a[3], a[0], b[0])),
        [torch.randn(4, 3), torch.randn(2, 5)],
    )
    packed, apart = ops.SwiGLU(6, 4, 3), ops.SwiGLU(6, 4, 3, _pack_weights=False)
    assert list(packed.state_dict()) == ["w12.weight", "w12.bias", "w3.weight", "w3.bias"]
    a, b = copy.deepcopy(packed).double(), copy.deepcopy(apart).double()
    x = torch.randn(2, 6)
    ref.agree(packed.cuda(), lambda x: a.w3(F.silu(a.w12(x)[:, :4]) * a.w12(x)[:, 4:]), [x])
    for form in (apart.cuda(), lambda x: ops.swiglu(x, *apart.parameters())):
        ref.agree(form, lambda x: b.w3(F.silu(b.w1(x)) * b.w2(x)), [x])
    with torch.no_grad():
        ref.close(ops.RMSNorm(6).cuda()(x.cuda()), ref.norm(x.double(), 1, 0, 1e-6, True), 1e-5)


@program(flags=ref.PROVIDE)
def test_errors():
    from xformers import ops

    x = torch.randn(2, 4, 2, 8, device="cuda")
    diagonal = ops.fmha.BlockDiagonalMask.from_seqlens([4])
    assert diagonal.q_seqinfo.seqstart.is_cuda

    class Own(ops.LowerTriangularMask):
        pass

    for error, message, args, options in (
        (NotImplementedError, "device=cpu", [x.cpu()] * 3, {}),
        (NotImplementedError, "float64", [x.double()] * 3, {}),
        (NotImplementedError, "torch.bool", [x, x, x, x.new_ones(2, 2, 4, 4).bool()], {}),
        (NotImplementedError, "attn_bias type", [x, x, x, Own()], {}),
        (ValueError, "same dtype", [x, x.half(), x], {}),
        (ValueError, "Incompatible shapes", [x, x[:, :, :1], x[:, :, :1]], {}),
        (ValueError, "shape for attention bias", [x, x, x, x.new_ones(4, 4)], {}),
        (ValueError, "batch_size=1", [x, x, x, diagonal], {}),
        (ValueError, "BMHK format", [*[x[:1, :, 0]] * 3, diagonal], {}),
        (ValueError, "dropout", [x] * 3, {"p": 1.5}),
        (
            ValueError,
            "does not support",
            [x] * 3,
            {"op": ops.MemoryEfficientAttentionFlashAttentionOp},
        ),
    ):
        with pytest.raises(error, match=message):
            ops.memory_efficient_attention(*args, **options)
    assert not ops.memory_efficient_attention(x, x, x, p=1.0).any()
    with pytest.raises(ImportError):
        from xformers.ops import cross_entropy  # noqa: F401  (dinov2 tries it, and falls back)
