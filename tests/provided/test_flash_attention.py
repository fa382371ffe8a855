"""flash_attn's attention functions against float64, on seeded random problems."""

import random
from functools import partial

import pytest
import torch
from harness import program, run

from tests.provided import reference as ref


@program("sim", "npu", flags=ref.PROVIDE)
def test_batches():
    import flash_attn

    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(90):
        batch, key_heads, dim = rng.randint(1, 3), rng.randint(1, 2), rng.choice([8, 12, 32])
        heads, dtype = key_heads * rng.choice([1, 3]), rng.choice([torch.half, torch.bfloat16])
        n_q = rng.choice([1, 2, 7, 33, 140])
        n_k = rng.choice([n_q, n_q, 1, 9, 150])
        q = torch.randn(batch, n_q, heads, dim).to(dtype)
        k, v = torch.randn(2, batch, n_k, key_heads, dim).to(dtype)
        given, options = ref.flash_options(rng, heads, batch)
        forms = [
            partial(flash_attn.flash_attn_func, **given),
            lambda q, *kv, o=given: flash_attn.flash_attn_kvpacked_func(q, torch.stack(kv, 2), **o),
        ]
        if q.shape == k.shape:
            forms += [
                lambda *t, o=given: flash_attn.flash_attn_qkvpacked_func(torch.stack(t, 2), **o)
            ]
        what = (q.shape, k.shape, options)
        out = ref.agree(rng.choice(forms), partial(ref.attention, **options), [q, k, v], what)
        assert out.is_contiguous() and out.dtype == dtype

        on_gpu = (q.cuda(), k.cuda(), v.cuda())
        _, lse, _ = flash_attn.flash_attn_func(*on_gpu, **given, return_attn_probs=True)
        want = ref.scores(q.double(), k.double(), **options).logsumexp(-1)
        assert lse.dtype == torch.float32 and torch.equal(lse.isposinf().cpu(), want.isinf())
        ref.close(lse.nan_to_num(posinf=0), want.nan_to_num(neginf=0), 1e-5, what)


@program("sim", "npu", flags=ref.PROVIDE)
def test_packed_sequences():
    import flash_attn

    rng = random.Random(1)
    torch.manual_seed(1)
    for _ in range(60):
        count, key_heads = rng.randint(1, 5), rng.randint(1, 2)
        heads = key_heads * rng.choice([1, 2])
        q_lengths = [rng.choice([0, 1, 6, 6, 6, 35]) for _ in range(count)]
        k_lengths = rng.choice([q_lengths, [rng.choice([0, 3, 6, 6, 40]) for _ in range(count)]])
        q = torch.randn(sum(q_lengths), heads, 16).half()
        k, v = torch.randn(2, sum(k_lengths), key_heads, 16).half()
        given, options = ref.flash_options(rng, heads, count)
        spans = (ref.starts(q_lengths), ref.starts(k_lengths), max(q_lengths), max(k_lengths))
        forms = [
            lambda *t, s=spans, o=given: flash_attn.flash_attn_varlen_func(*t, *s, **o),
            lambda *t, s=spans, o=given: flash_attn.flash_attn_varlen_func(
                *t, *s, **o, return_attn_probs=True
            )[0],
            lambda q, *kv, s=spans, o=given: flash_attn.flash_attn_varlen_kvpacked_func(
                q, torch.stack(kv, 1), *s, **o
            ),
        ]
        if q_lengths == k_lengths and heads == key_heads:
            forms += [
                lambda *t, s=spans, o=given: flash_attn.flash_attn_varlen_qkvpacked_func(
                    torch.stack(t, 1), s[0], s[2], **o
                )
            ]
        want = partial(ref.packed, q_lengths=q_lengths, k_lengths=k_lengths, **options)
        out = ref.agree(rng.choice(forms), want, [q, k, v], (q_lengths, k_lengths, options))
        assert out.is_contiguous()


@program(flags=ref.PROVIDE)
def test_masks_too_large_to_build():
    from flash_attn import flash_attn_func

    torch.manual_seed(2)
    for n_q, n_k, causal, window in (
        (700, 700, True, (100, 0)),
        (600, 800, True, (-1, -1)),
        (800, 600, False, (300, 20)),
    ):
        inputs = [torch.randn(1, n, h, 8).half() for n, h in ((n_q, 4), (n_k, 2), (n_k, 2))]
        ours = partial(flash_attn_func, causal=causal, window_size=window)
        ref.agree(ours, partial(ref.attention, causal=causal, window=window), inputs, window)
        assert ref.routes(partial(ours, *(t.cuda() for t in inputs))) == {
            "scaled_dot_product_attention"
        }


@program(flags=ref.PROVIDE)
def test_memory_is_linear_in_length():
    import flash_attn

    def peak(n, packed=False, **options):
        qkv = torch.randn(n, 3, 1, 8, device="cuda").bfloat16().requires_grad_()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        if packed:
            spans = (ref.starts([n // 4, 3 * n // 4]), n)
            out = flash_attn.flash_attn_varlen_qkvpacked_func(qkv, *spans, **options)
        else:
            out = flash_attn.flash_attn_qkvpacked_func(qkv[None], **options)
        out.sum().backward()
        return torch.cuda.max_memory_allocated() - before

    for options in (
        {"causal": True},
        {"window_size": (64, 64)},
        {"causal": True, "packed": True},
        {"causal": True, "softcap": 20.0},
        {"causal": True, "dropout_p": 0.1},
    ):
        short, long = peak(1536, **options), peak(3072, **options)
        assert long < 2.3 * short and long < 3072**2, (options, short, long)


@program("sim", flags=ref.PROVIDE)
def test_dropout():
    from flash_attn import flash_attn_func
    from torch.utils.checkpoint import checkpoint

    # With one-hot values the result is the weights, which shows what was dropped.
    for slopes in (None, torch.zeros(2, device="cuda")):  # SDPA, and the chunked route
        q, k = torch.randn(2, 2, 160, 2, 160).half() / 2
        one_hot = torch.eye(160).half()[None, :, None].repeat(2, 1, 2, 1)

        def ours(*qkv, seed=0, slopes=slopes):
            torch.manual_seed(seed)
            return flash_attn_func(*qkv, 0.25, alibi_slopes=slopes)

        shown = (q.cuda(), k.cuda(), one_hot.cuda())
        kept = ours(*shown).cpu().transpose(1, 2) != 0
        assert abs(kept.double().mean() - 0.75) < 0.01 and not torch.equal(kept[0], kept[1])
        assert not torch.equal(ours(*shown), ours(*shown, seed=1))

        def want(q, k, v, kept=kept):
            return torch.einsum("bhij,bjhd->bihd", ref.scores(q, k).softmax(-1) * kept / 0.75, v)

        ref.agree(ours, want, [q, k, torch.randn_like(q)])
        x = q.cuda().requires_grad_()
        grads = []
        for wrap in (lambda f, *args: f(*args), partial(checkpoint, use_reentrant=False)):
            torch.manual_seed(3)
            out = wrap(partial(flash_attn_func, dropout_p=0.25, alibi_slopes=slopes), x, x, x)
            grads += torch.autograd.grad(out.sum(), x)
        assert torch.equal(*grads)


@program("sim", "npu", flags=ref.PROVIDE)
def test_caches():
    from flash_attn import flash_attn_with_kvcache

    rng = random.Random(2)
    torch.manual_seed(2)
    for _ in range(50):
        layout = rng.choice(["plain", "indexed", "left-padded", "paged"])
        batch, n_q = rng.choice([(1, 1), (3, 1), (3, 4), (17, 1)])
        added, size = rng.choice([0, n_q, n_q]), 512 if layout == "paged" else 24
        ends = [rng.choice([0, 5, size // 2 - 1, size - added]) for _ in range(batch)]
        first = [rng.randint(0, end) * (layout == "left-padded") for end in ends]
        q = torch.randn(batch, n_q, 4, 32).half()
        new = torch.randn(2, batch, added, 2, 32).half()
        logical = torch.randn(2, batch, size, 2, 32).half()
        for row, end in enumerate(ends):
            logical[:, row, end:] = torch.nan  # as torch.empty may leave it
        given, options = ref.flash_options(rng, 4, batch)
        as_integers = partial(torch.tensor, dtype=torch.int32, device="cuda")
        slots = torch.arange(batch)
        if layout == "paged":
            slots = torch.randperm(2 * batch)
            given["block_table"] = as_integers(slots.view(batch, 2).tolist())
        elif layout == "indexed":
            slots = torch.randperm(batch)
            given["cache_batch_idx"] = as_integers(slots.tolist())
        elif layout == "left-padded":
            given["cache_leftpad"] = as_integers(first)
        cache = logical.view(2, len(slots), -1, 2, 32)[:, slots.argsort()].cuda()
        angles, interleaved = torch.rand(size + n_q, 8) * 6, rng.random() < 0.5
        cos, sin = angles.cos().half(), angles.sin().half()
        if added:
            given.update(k=new[0].cuda(), v=new[1].cuda())
        if turns := added and rng.random() < 0.5:
            given.update(
                rotary_cos=cos.cuda(), rotary_sin=sin.cuda(), rotary_interleaved=interleaved
            )
        lengths = ends[0] if batch == 1 else as_integers(ends)
        out = flash_attn_with_kvcache(q.cuda(), *cache, cache_seqlens=lengths, **given)

        logical, what = logical.double(), (layout, ends, first, added, turns, options)
        for row, (start, end) in enumerate(zip(first, ends, strict=True)):
            query, (key, value) = q[row].double(), new[:, row].double()
            if turns:
                ordered = options["causal"] or options["window"] != (-1, -1)
                at = slice(end, end + (n_q if ordered else 1))
                query = ref.rotated(query, cos[at], sin[at], interleaved)
                key = ref.rotated(key, cos[end : end + added], sin[end : end + added], interleaved)
            logical[:, row, end : end + added] = torch.stack((key, value))
            own = dict(options)
            if own["slopes"] is not None and own["slopes"].ndim == 2:
                own["slopes"] = own["slopes"][row]
            want = ref.attention(query[None], *logical[:, row, None, start : end + added], **own)
            ref.close(out[row], want[0], 4e-3, what)
        stored = cache.cpu()[:, slots].view(logical.shape)
        ref.close(stored.nan_to_num(9), logical.nan_to_num(9), 1e-3, what)


@program(flags=ref.PROVIDE)
def test_packed_queries_over_pages():
    from flash_attn import flash_attn_varlen_func

    q, pages = torch.randn(7, 2, 8).half(), torch.randn(2, 4, 256, 1, 8).half()
    table = torch.tensor([[3, 0], [2, -1]], dtype=torch.int32)
    spans = (ref.starts([3, 4]), ref.starts([260, 9]), 4, 260)
    out = flash_attn_varlen_func(
        q.cuda(), *pages.cuda(), *spans, causal=True, block_table=table.cuda()
    )
    k, v = torch.cat((pages[:, 3], pages[:, 0, :4], pages[:, 2, :9]), 1).double()
    ref.close(out, ref.packed(q.double(), k, v, [3, 4], [260, 9], causal=True), 3e-3)


@program("sim", "npu", flags=ref.PROVIDE)
def test_a_graph_follows_the_lengths_or_refuses():
    from flash_attn import flash_attn_varlen_func, flash_attn_with_kvcache

    q, k, v = torch.randn(3, 2, 1, 2, 16, device="cuda").half()
    cache = torch.randn(2, 2, 12, 2, 16, device="cuda").half()
    lengths = torch.tensor([2, 2], dtype=torch.int32, device="cuda")
    options = {"cache_seqlens": lengths, "causal": True, "window_size": (6, 0)}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_with_kvcache(q, *cache, k, v, **options)
    lengths.copy_(torch.tensor([9, 4]))
    copy = cache.clone()
    graph.replay()
    torch.testing.assert_close(
        out, flash_attn_with_kvcache(q, *copy, k, v, **options), atol=3e-3, rtol=0
    )
    assert torch.equal(cache, copy)

    starts, x = ref.starts([2, 7]), torch.randn(9, 2, 16, device="cuda").half()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash_attn_varlen_func(x, x, x, starts, starts, 9, 9, window_size=(2, 1))
    starts.copy_(ref.starts([5, 3]))
    x[8] = torch.nan  # after the last sequence
    graph.replay()
    want = ref.packed(*[x[:8].cpu().double()] * 3, [5, 3], [5, 3], window=(2, 1))
    ref.close(out[:8], want, 3e-3)
    assert not out[8].any()
    slopes = torch.ones(2, device="cuda")
    with (
        pytest.raises(RuntimeError, match="graph cannot replay"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        flash_attn_varlen_func(x, x, x, starts, starts, 9, 9, alibi_slopes=slopes)


@program(flags=ref.PROVIDE)
def test_the_returned_weights_show_what_dropout_dropped():
    from flash_attn import flash_attn_func

    q, k, v = torch.randn(3, 2, 40, 2, 8).half()
    out, _, weights = flash_attn_func(q.cuda(), k.cuda(), v.cuda(), 0.3, return_attn_probs=True)
    kept = (weights[..., :40, :40] > 0).cpu()
    assert weights.shape == (2, 2, 128, 128) and 0.65 < kept.float().mean() < 0.75
    ref.close(out, ref.attention(q.double(), k.double(), v.double(), kept / 0.7), 3e-3)


@program(flags=ref.PROVIDE)
def test_ring_attention_from_the_private_passes():
    from flash_attn import flash_attn_interface as flash

    q, k, v, grad = torch.randn(4, 2, 12, 2, 16).half()
    leaves = [t.double().requires_grad_() for t in (q, k, v)]
    ref.attention(*leaves).backward(grad.double())
    q, k, v, grad = q.cuda(), k.cuda(), v.cuda(), grad.cuda()
    options = (0.0, 0.25, False, -1, -1, 0.0, None, False)
    halves = list(zip(k.chunk(2, 1), v.chunk(2, 1), strict=True))
    parts = [flash._wrapped_flash_attn_forward(q, *kv, *options) for kv in halves]
    lse = torch.logaddexp(parts[0][1], parts[1][1])
    out = sum(part[0] * (part[1] - lse).exp().transpose(1, 2)[..., None] for part in parts).half()
    dq, dk, dv = (
        torch.empty(2, *q.shape, device="cuda").half(),
        torch.empty_like(k),
        torch.empty_like(v),
    )
    for into, kv in zip(zip(dq, dk.chunk(2, 1), dv.chunk(2, 1), strict=True), halves, strict=True):
        flash._wrapped_flash_attn_backward(grad, q, *kv, out, lse, *into, *options)
    for got, leaf in zip((dq.sum(0), dk, dv), leaves, strict=True):
        ref.close(got, leaf.grad, 5e-3)

    tokens, spans = [t.flatten(0, 1) for t in (q, k, v)], (*[ref.starts([12, 12])] * 2, 12, 12)
    out, lse, _, _ = flash._flash_attn_varlen_forward(*tokens, *spans, *options)
    assert lse.shape == (2, 24)
    into = [torch.empty_like(t) for t in tokens]
    flash._flash_attn_varlen_backward(
        grad.flatten(0, 1), *tokens, out, lse, *into, *spans, *options
    )
    for got, leaf in zip(into, leaves, strict=True):
        ref.close(got, leaf.grad.flatten(0, 1), 5e-3)


@program(flags=ref.PROVIDE)
def test_precision_is_that_of_the_arguments_under_autocast():
    from flash_attn import flash_attn_func

    inputs = list(torch.randn(3, 1, 20, 2, 16).half())
    with torch.autocast("cuda", torch.bfloat16):
        for softcap in (0.0, 5.0):
            ours = partial(flash_attn_func, softcap=softcap)
            assert (
                ref.agree(ours, partial(ref.attention, softcap=softcap), inputs).dtype == torch.half
            )


@program(flags=ref.PROVIDE)
def test_one_graph_under_torch_compile():
    from flash_attn import flash_attn_func, flash_attn_varlen_func
    from flash_attn.layers.rotary import apply_rotary_emb
    from xformers.ops import memory_efficient_attention

    compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")
    starts, (cos, sin) = ref.starts([4, 6]), torch.rand(2, 10, 4)
    tables = (cos.cuda(), sin.cuda())

    def ours(q, k, v, bias):
        return (
            flash_attn_func(apply_rotary_emb(q, *tables), k, v, causal=True, window_size=(3, 0)),
            flash_attn_varlen_func(q[0], k[0], v[0], starts, starts, 6, 6, causal=True),
            memory_efficient_attention(q, k, v, bias),
        )

    def want(q, k, v, bias):
        return (
            ref.attention(ref.rotated(q, cos, sin, False), k, v, causal=True, window=(3, 0)),
            ref.packed(q[0], k[0], v[0], [4, 6], [4, 6], causal=True),
            ref.attention(q, k, v, bias=bias),
        )

    ref.agree(
        compiled(ours),
        want,
        [*torch.randn(3, 1, 10, 2, 8).half(), torch.randn(1, 2, 10, 10).half()],
    )

    any_length = compiled(partial(flash_attn_func, causal=True), dynamic=True)
    for n in (5, 9):
        ref.agree(
            any_length, partial(ref.attention, causal=True), list(torch.randn(3, 2, n, 2, 8).half())
        )

    # The result is linear in the values, so this holds only if both passes drop the same weights.
    q, v = torch.rand(2, 1, 10, 2, 8, device="cuda").half()
    v.requires_grad_()
    total = compiled(lambda v: flash_attn_func(q, q, v, 0.5).float().sum())(v)
    total.backward()
    assert abs((v.grad.float() * v).sum() / total - 1) < 2e-3


@program(flags=ref.PROVIDE)
def test_errors():
    import flash_attn
    from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

    x = torch.randn(2, 4, 3, 8, device="cuda").half()
    tokens, starts = x[0], ref.starts([4])
    full = torch.tensor([4, 0], dtype=torch.int32, device="cuda")
    for message, function, args, options in (
        ("fp16 and bf16", flash_attn_func, [x.float()] * 3, {}),
        ("must be on CUDA", flash_attn_func, [x.cpu()] * 3, {}),
        ("same dtype", flash_attn_func, [x, x.bfloat16(), x], {}),
        ("must divide", flash_attn_func, [x, x[:, :, :2], x[:, :, :2]], {}),
        ("k must have shape", flash_attn_func, [x, x[:1], x[:1]], {}),
        ("v must have shape", flash_attn_func, [x, x, x[..., :4]], {}),
        ("at most 256", flash_attn_func, [x.repeat(1, 1, 1, 33)] * 3, {}),
        ("Softcapping", flash_attn_func, [x, x, x, 0.1], {"softcap": 1.0}),
        ("dtype fp32", flash_attn_func, [x] * 3, {"alibi_slopes": x[0, 0, :, 0]}),
        ("int32", flash_attn_varlen_func, [*[tokens] * 3, starts.long(), starts, 4, 4], {}),
        ("must not fall", flash_attn_varlen_func, [*[tokens] * 3, starts * 2, starts, 4, 4], {}),
        ("holds 4 tokens", flash_attn_with_kvcache, [x] * 5, {"cache_seqlens": full}),
        ("seqlens_k must also", flash_attn_with_kvcache, [x] * 5, {}),
        ("divisible by 256", flash_attn_with_kvcache, [x] * 3, {"block_table": full[:, None]}),
    ):
        with pytest.raises(RuntimeError, match=message):
            function(*args, **options)
    with pytest.raises(ImportError):
        from flash_attn.ops.fused_dense import ColumnParallelLinear  # noqa: F401
    assert flash_attn.__version__ == "2.8.3"


def test_an_older_release_has_its_own_parameters_and_results():
    source = """
        import inspect, pytest, torch
        from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_interface
        from flash_attn.bert_padding import unpad_input
        from flash_attn.layers.rotary import RotaryEmbedding
        from flash_attn.ops.triton.layer_norm import RMSNorm

        x, slopes = torch.randn(2, 5, 2, 8).half().cuda(), torch.rand(2).cuda()
        assert "softcap" not in inspect.signature(flash_attn_func).parameters
        by_position = flash_attn_func(x, x, x, 0.0, None, True, (-1, -1), slopes)
        assert torch.equal(by_position, flash_attn_func(x, x, x, causal=True, alibi_slopes=slopes))
        with pytest.raises(TypeError, match="softcap"):
            flash_attn_func(x, x, x, softcap=1.0)
        tokens, _, starts, longest = unpad_input(x, torch.tensor([[1] * 5, [1, 1, 0, 0, 0]]).cuda())
        spans = (starts, starts, longest, longest)
        lse = flash_attn_varlen_func(tokens, tokens, tokens, *spans, return_attn_probs=True)[1]
        *_, dense_lse, _, _ = found = flash_attn_interface._flash_attn_forward(
            x, x, x, 0.0, 8**-0.5, False, (-1, -1), None, False
        )
        assert len(found) == 8 and lse.shape == (2, 2, 5) and torch.allclose(lse[0], dense_lse[0])
        assert RotaryEmbedding(8, pos_idx_in_fp32=True).inv_freq.shape == (4,)
        assert RMSNorm(8, 1e-5, 0.0, "cuda", torch.half)(x).dtype == torch.half
    """
    run(source, "--provide", "flash_attn==2.5.9.post1")
