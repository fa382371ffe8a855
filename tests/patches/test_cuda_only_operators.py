"""Operators, and dtypes of operators, that only CUDA has."""

import itertools

import pytest
import torch
from harness import program
from torch.nn import functional


@program()
def test_fused_attention_operators_match_the_plain_formula():
    aten = torch.ops.aten
    torch.manual_seed(0)
    lengths = (5, 5), (140, 150), (150, 133)
    for name, (queries, keys), causal in itertools.product(
        ("efficient", "flash", "cudnn"), lengths, (False, True)
    ):
        heads = 2 if name == "flash" else 4
        shapes = (1, 4, queries, 8), (1, heads, keys, 8), (1, heads, keys, 8), (1, 4, queries, keys)
        q, k, v, bias = leaves = [torch.randn(s, device="cuda", requires_grad=True) for s in shapes]
        if name == "flash":
            out, lse, *_ = aten._scaled_dot_product_flash_attention(q, k, v, 0, causal, scale=0.3)
        else:
            op = getattr(aten, f"_scaled_dot_product_{name}_attention")
            out, lse, *_ = op(
                q, k, v, bias.requires_grad_(name == "efficient"), True, 0, causal, scale=0.3
            )
        # Flash's causal mask is aligned with the last key, so its first queries may see none.
        diagonal = keys - queries if name == "flash" else 0
        rows = slice(max(0, -diagonal) * causal, queries)
        scores = q @ k.repeat_interleave(4 // heads, 1).mT * 0.3 + bias * (name != "flash")
        if causal:
            scores = scores.masked_fill(torch.ones_like(scores).triu(diagonal + 1) > 0, -torch.inf)
        expected = scores[:, :, rows].softmax(-1) @ v.repeat_interleave(4 // heads, 1)
        torch.testing.assert_close(out[:, :, rows], expected)
        torch.testing.assert_close(lse.flatten(2)[:, :, rows], scores[:, :, rows].logsumexp(-1))
        assert not out[:, :, : rows.start].any()
        wanted = leaves if name == "efficient" else leaves[:3]
        grads = [torch.autograd.grad(result.square().sum(), wanted) for result in (out, expected)]
        torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@program()
def test_fused_attention_drops_the_same_weights_in_both_passes():
    q, k = torch.randn(2, 1, 1, 200, 8, device="cuda")
    v = torch.eye(200, device="cuda")[None, None].requires_grad_()
    weights = torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.25)[0]
    assert 0.23 < (weights == 0).float().mean() < 0.27 and 0.95 < weights.sum(-1).mean() < 1.05
    weights.sum().backward()
    torch.testing.assert_close(v.grad[..., 0], weights.sum(-2))


@program()
def test_efficient_attention_gives_zeros_for_a_query_that_sees_no_key():
    aten, q = torch.ops.aten, torch.randn(1, 1, 3, 8, device="cuda", requires_grad=True)
    bias = torch.zeros(1, 1, 3, 3, device="cuda")
    bias[..., 1, :] = -torch.inf
    out, lse, *_ = aten._scaled_dot_product_efficient_attention(q, q, q, bias, True)
    assert lse[0, 0, 1] == 0 and not out[0, 0, 1].any() and lse[..., 3:].isposinf().all()
    assert out.device == q.device and torch.autograd.grad(out.sum(), q)[0].isfinite().all()
    q = q.transpose(1, 2)  # with a mask aligned at the only key, two queries see nothing
    out, lse, *_ = aten._efficient_attention_forward(
        q, q[:, :1], q[:, :1], *[None] * 5, 0.0, 2, True
    )
    assert not lse[..., :2].any() and not out[0, :2].any() and lse[..., 3:].isposinf().all()
    assert out.device == lse.device == q.device


@program()
def test_flash_attention_refuses_to_return_its_weights():
    aten, q = torch.ops.aten, torch.randn(1, 4, 4, 8, device="cuda")
    with pytest.raises(NotImplementedError, match="return_debug_mask"):
        aten._scaled_dot_product_flash_attention(q, q, q, 0.1, False, True)
    with pytest.raises(NotImplementedError, match="return_debug_mask"):
        aten._flash_attention_forward(q, q, q, None, None, 4, 4, 0.1, False, True)


@program()
def test_the_lower_attention_operators_take_packed_sequences_and_windows():
    aten = torch.ops.aten
    torch.manual_seed(0)

    def plain(q, k, v, left, right):
        """One sequence, as (length, heads, dim), with its band aligned at the last key."""
        gap = torch.arange(len(k))[None] - torch.arange(len(q))[:, None] - (len(k) - len(q))
        mask = ((gap >= -left) & (gap <= right)).cuda()
        heads_first = (t.transpose(0, 1) for t in (q, k, v))
        scores = next(heads_first) @ next(heads_first).mT * q.shape[2] ** -0.5
        scores = scores.masked_fill(~mask, -torch.inf)
        return (scores.softmax(-1) @ next(heads_first)).transpose(0, 1), scores.logsumexp(-1)

    def check(got, expected):
        torch.testing.assert_close(got, expected)
        grads = [torch.autograd.grad(y.square().sum(), leaves) for y in (got, expected)]
        torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)

    def each(*band):
        parts = zip(q.split([3, 0, 150]), k.split([5, 2, 160]), v.split([5, 2, 160]), strict=True)
        outs, sums = zip(*(plain(*part, *band) for part in parts), strict=True)
        return torch.cat(outs), torch.cat(sums, 1)

    q, k, v = leaves = [
        torch.randn(n, 2, 8, device="cuda", requires_grad=True) for n in (153, 167, 167)
    ]
    offsets = [torch.tensor(o).int().cuda() for o in ([0, 3, 3, 153], [0, 5, 7, 167])]
    dense = [t[None] for t in leaves]
    for causal, left, right in (False, -1, -1), (True, -1, -1), (False, 4, 2), (True, 9, -1):
        window = {"window_size_left": left, "window_size_right": right}
        band, how = (left % 999, 0 if causal else right % 999), (150, 160, 0.0, causal, False)
        out, lse, *_ = aten._flash_attention_forward(q, k, v, *offsets, *how, **window)
        torch.testing.assert_close(lse, each(*band)[1])
        check(out, each(*band)[0])
        out = aten._flash_attention_forward(*dense, None, None, *how, **window)[0]
        check(out[0], plain(q, k, v, *band)[0])
    for mask, band in (0, (999, 999)), (2, (999, 0)):
        out = aten._efficient_attention_forward(*dense, None, *offsets, 150, 160, 0.0, mask, True)
        check(out[0][0], each(*band)[0])
    out = aten._efficient_attention_forward(*dense, *[None] * 5, 0.0, 2, window_size=6)[0]
    torch.testing.assert_close(out[0], plain(q, k, v, 5, 0)[0])


@program()
def test_causal_attention_over_jagged_tensors_trains():
    rows = torch.randn(7, 2, 8, device="cuda", requires_grad=True)
    jagged = torch.nested.nested_tensor_from_jagged(rows, torch.tensor([0, 3, 7]).cuda())
    attend, x = functional.scaled_dot_product_attention, jagged.transpose(1, 2)
    got = attend(x, x, x, is_causal=True).transpose(1, 2).values()
    parts = (part.transpose(0, 1) for part in rows.split([3, 4]))
    expected = torch.cat([attend(p, p, p, is_causal=True) for p in parts], 1).transpose(0, 1)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sum(), rows)) for y in (got, expected)))


@program()
def test_the_fft_plan_cache_keeps_its_settings():
    cache = torch.backends.cuda.cufft_plan_cache
    cache.clear()
    cache.max_size, cache[1].max_size = 8, 2
    assert (cache.size, cache[0].max_size, cache["cuda:1"].max_size) == (0, 8, 2)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="its arguments are newer")
@program()
def test_varlen_attn_trains_and_reads_a_paged_cache():
    from torch.nn.attention.varlen import varlen_attn

    x = torch.randn(6, 2, 8, device="cuda", requires_grad=True)
    offsets = torch.tensor([0, 2, 6]).int().cuda()
    got = varlen_attn(x, x, x, offsets, offsets, 4, 4, window_size=(-1, 0))
    parts = (part.transpose(0, 1) for part in x.split([2, 4]))
    attend = functional.scaled_dot_product_attention
    expected = torch.cat([attend(p, p, p, is_causal=True) for p in parts], 1).transpose(0, 1)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sum(), x)) for y in (got, expected)))
    x = x.detach()
    pages, table = x.view(3, 2, 2, 8).flip(0), torch.tensor([[2, -1], [1, 0]]).int().cuda()
    cache = {"seqused_k": offsets.diff(), "block_table": table, "window_size": (-1, 0)}
    torch.testing.assert_close(varlen_attn(x, pages, pages, offsets, None, 4, 4, **cache), expected)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="out_dtype is newer")
@program()
def test_products_with_out_dtype_ignore_autocast():
    a = torch.full((1, 8, 8), 128.0, device="cuda", dtype=torch.float16)
    out = torch.empty(8, 8, device="cuda")
    with torch.autocast("cuda"):
        assert torch.mm(a[0], a[0], out_dtype=torch.float32, out=out) is out
        added = torch.baddbmm(a, a, a, out_dtype=torch.float32, beta=2, alpha=3)
    assert (out == 2**17).all() and (added == 256 + 3 * 2**17).all()
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        torch.bmm(a, a, out_dtype=torch.bfloat16)


@program()
def test_cudnn_convolutions_and_fused_dropout():
    x, w = torch.randn(1, 2, 5, 5).cuda(), torch.randn(2, 2, 3, 3).cuda().requires_grad_()
    one, two, off = [1, 1], [2, 2], [False] * 3
    expected = functional.conv2d(x, w, stride=2, padding=1)
    got = torch.cudnn_convolution(x, w, one, two, one, 1, *off)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), w) for y in (got, expected)))
    torch.testing.assert_close(
        torch.cudnn_convolution_transpose(x, w, [0, 0], one, two, one, 1, *off),
        functional.conv_transpose2d(x, w, stride=2, output_padding=1),
    )
    fused = torch.cudnn_convolution_add_relu(x, w, got, 2, None, two, one, one, 1)
    torch.testing.assert_close(
        fused, 3 * torch.cudnn_convolution_relu(x, w, None, two, one, one, 1)
    )
    if hasattr(torch, "sim"):
        with torch.autocast("cuda"):
            assert torch.cudnn_convolution(x, w, one, two, one, 1, *off).dtype is torch.float16
    grid = torch.rand(2, 2, 2, 2).cuda()
    sampled = torch.cudnn_grid_sampler(w, grid), functional.grid_sample(w, grid, align_corners=True)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sum(), w)) for y in sampled))
    dropped, mask = torch._fused_dropout(w, 0.5)
    assert dropped.equal(w * mask * 2) and torch.autograd.grad(dropped.sum(), w)[0].equal(
        mask * 2.0
    )


@program("sim", "npu")
def test_integer_histograms_and_half_precision_ffts():
    large = torch.tensor([2**40, 2**40 + 1, 2**40 + 3, 2**40 + 4]).cuda()
    assert large.histc(2).tolist() == [2, 2]
    assert torch.histc(large - 2**40, bins=2, min=1, max=3).tolist() == [1, 1]
    x = torch.randn(4, 8).cuda().half().requires_grad_()
    spectrum = torch.fft.rfft2(x, norm="ortho")
    back = torch.fft.irfft2(spectrum, norm="ortho")
    assert spectrum.dtype is torch.complex32 and back.device == x.device
    torch.testing.assert_close(back, x, atol=0.01, rtol=0)
    back.sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x), atol=0.01, rtol=0)


@program("sim", "npu")
def test_integer_histograms_and_half_precision_ffts_compile():
    def work(experts, x):
        counts = torch.histc(experts, bins=3, min=0, max=2), experts.histc(2)
        return *counts, torch.fft.irfft(torch.fft.rfft(x))

    x = torch.randn(8).cuda().half()
    compiled = torch.compile(work, backend="aot_eager", fullgraph=True)
    by_expert, halves, back = compiled(torch.tensor([0, 2, 2, 1]).int().cuda(), x)
    assert by_expert.tolist() == [1, 1, 2] and halves.tolist() == [1, 3]
    torch.testing.assert_close(back, x, atol=0.01, rtol=0)


@program()
def test_flex_attention_trains():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q = torch.randn(1, 2, 128, 16, device="cuda", requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128, device="cuda")
    expected = functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    got = flex_attention(q, q, q, block_mask=mask)
    torch.testing.assert_close(got, expected)
    grads = [torch.autograd.grad(result.sum(), q) for result in (got, expected)]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)
    if hasattr(torch, "sim") and torch.__version__ >= "2.9":
        with torch.autocast("cuda", torch.bfloat16):
            compiled = torch.compile(flex_attention, fullgraph=True)(q, q, q, block_mask=mask)
        assert compiled.dtype is torch.bfloat16
        torch.testing.assert_close(compiled.float(), expected, atol=0.05, rtol=0)
