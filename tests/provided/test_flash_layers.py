"""flash_attn's padding, rotary embeddings, norms, losses and modules against float64."""

import copy
import itertools
import random
from functools import partial

import pytest
import torch
from harness import program
from torch.nn import functional as F

from tests.provided import reference as ref


@program(flags=ref.PROVIDE)
def test_padding():
    from flash_attn import bert_padding

    x = torch.randn(2, 5, 3, device="cuda")
    listed = torch.tensor([[2, 1, 0, 0, 0], [5, 0, 0, 0, 0]], device="cuda")
    tokens, indices, starts, longest = bert_padding.unpad_input_for_concatenated_sequences(
        x, listed
    )
    assert (indices.tolist(), starts.tolist(), longest) == (
        [0, 1, 2, 5, 6, 7, 8, 9],
        [0, 2, 3, 8],
        5,
    )
    assert torch.equal(tokens, torch.cat((x[0, :3], x[1])))
    used, unused = torch.tensor(
        [[[1, 0, 0, 0, 0], [1, 1, 0, 0, 0]], [[0, 1, 0, 0, 0], [0] * 5]]
    ).cuda()
    _, _, starts, _, lengths = bert_padding.unpad_input(x, used, unused)
    assert (starts.tolist(), lengths.tolist()) == ([0, 2, 4], [1, 2])


@program(flags=ref.PROVIDE)
def test_rotary():
    from flash_attn.layers import rotary

    torch.manual_seed(0)
    offsets = torch.tensor([4, 1], dtype=torch.int32)
    for interleaved, inplace, pairs in itertools.product((False, True), (False, True), (4, 8)):
        cos, sin, cos_k, sin_k = torch.randn(4, 12, pairs)
        tables = (cos.cuda(), sin.cuda())

        def want(x, at, cos=cos, sin=sin, interleaved=interleaved):
            return ref.rotated(x, cos[at], sin[at], interleaved)

        def ours(x, options=(*tables, interleaved, inplace), inplace=inplace, **where):
            x = (x * 1)[None].unbind()[0]  # autograd forbids changing such a view in place
            out = rotary.apply_rotary_emb(x, *options, **where)
            assert torch.equal(out, x) == inplace
            return out

        x = torch.randn(2, 5, 3, 16).half()
        ref.agree(partial(ours, seqlen_offsets=3), partial(want, at=slice(3, 8)), [x])
        at = offsets[:, None] + torch.arange(5)
        ref.agree(partial(ours, seqlen_offsets=offsets.cuda()), partial(want, at=at), [x])
        where = {
            "seqlen_offsets": offsets.cuda(),
            "cu_seqlens": ref.starts([2, 3]),
            "max_seqlen": 3,
        }
        ref.agree(partial(ours, **where), partial(want, at=[4, 5, 1, 2, 3]), [x[0]])

        def both(q, k, v, at=slice(5), keys=(cos_k, sin_k), want=want):
            return want(q, at), want(k, at, *keys), v

        all_tables = (*tables, cos_k.cuda(), sin_k.cuda(), interleaved)
        ref.agree(
            lambda t, o=all_tables: rotary.apply_rotary_emb_qkv_(t * 1, *o),
            lambda t: torch.stack(both(*t.unbind(2)), 2),
            [torch.randn(2, 5, 3, 2, 16).half()],
        )
        ref.agree(
            lambda t, o=all_tables: rotary.apply_rotary_emb_qkv_(t * 1, *o, num_heads_q=4),
            lambda t: torch.cat(both(*t.split([4, 1, 1], 2)), 2),
            [torch.randn(2, 5, 6, 16).half()],
        )

    angles = torch.arange(2, 7)[:, None] * 100 ** -(torch.arange(4).double() / 4)
    decay = ((torch.arange(4) / 4 + 0.4) / 1.4) ** ((torch.arange(2, 7)[:, None] - 3) / 16)
    for scale_base, factor in ((None, 1), (16, decay)):
        layer = rotary.RotaryEmbedding(8, base=100, scale_base=scale_base).cuda()
        assert not layer.state_dict()

        def turned(q, kv, factor=factor):
            k = ref.rotated(kv[:, :, 0], angles.cos() / factor, angles.sin() / factor, False)
            q = ref.rotated(q, angles.cos() * factor, angles.sin() * factor, False)
            return q, torch.stack((k, kv[:, :, 1]), 2)

        inputs = [torch.randn(2, 5, 4, 8), torch.randn(2, 5, 2, 2, 8)]
        ref.agree(lambda q, kv, f=layer: f(q * 1, kv * 1, seqlen_offset=2), turned, inputs)


@program("sim", flags=ref.PROVIDE)
def test_norms():
    from flash_attn.ops import layer_norm, rms_norm
    from flash_attn.ops.triton import layer_norm as triton

    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(24):
        rms, p, dtype = rng.random() < 0.5, rng.choice([0.0, 0.3]), rng.choice(list(ref.TOLERANCE))
        x, x1 = torch.randn(2, 2, 5, 24).to(dtype)
        residual = torch.randn(2, 5, 24).to(rng.choice([dtype, torch.float32]))
        affine = list(torch.randn(4, 24).to(rng.choice([dtype, torch.float32])))
        rows, masks = torch.rand(2, 5).to(dtype), []

        def compiled(x, residual, w, b, columns, rms=rms, p=p, rows=rows, masks=masks):
            function = rms_norm.dropout_add_rms_norm if rms else layer_norm.dropout_add_layer_norm
            *results, mask = function(
                x, residual, w, b, p, 1e-3, rows.cuda(), columns, True, False, True
            )
            assert (results[0].dtype, results[1].dtype, mask.dtype) == (
                x.dtype,
                residual.dtype,
                torch.uint8,
            )
            masks[:] = [mask.cpu() / (1 - p)]
            return tuple(results)

        def scaled(x, residual, w, b, columns, rms=rms, rows=rows, masks=masks):
            total = x * rows[..., None] * columns * masks[0] + residual
            return ref.norm(total, w, b, 1e-3, rms), total

        ref.agree(compiled, scaled, [x, residual, *affine[:3]])
        assert (masks[0] == 0).any() == (p > 0)

        def in_triton(x, x1, residual, w, b, w1, b1, rms=rms, p=p, masks=masks):
            function = triton.rms_norm_fn if rms else triton.layer_norm_fn
            options = {"prenorm": True, "zero_centered_weight": True, "return_dropout_mask": True}
            results = function(x, w, b, residual, x1, w1, b1, 1e-3, p, **options)
            masks[:] = [1 if mask is None else mask.cpu() / (1 - p) for mask in results[3:]]
            return results[:3]

        def parallel(x, x1, residual, w, b, w1, b1, rms=rms, masks=masks):
            total = x * masks[0] + x1 * masks[1] + residual
            return (
                ref.norm(total, w + 1, b, 1e-3, rms),
                ref.norm(total, w1 + 1, b1, 1e-3, rms),
                total,
            )

        ref.agree(in_triton, parallel, [x, x1, residual, *affine])

    x = torch.randn(3, 8).half()
    for layer, rms in (
        (layer_norm.DropoutAddLayerNorm(8, p=0.5), False),
        (rms_norm.DropoutAddRMSNorm(8, p=0.5), True),
        (rms_norm.RMSNorm(8), True),
        (triton.RMSNorm(8, dropout_p=0.5, zero_centered_weight=True), True),
    ):
        assert list(layer.state_dict()) == ["weight", "bias"][: 2 - rms]
        ref.agree(layer.cuda().eval(), partial(ref.norm, weight=1, bias=0, eps=1e-5, rms=rms), [x])
    ones = torch.ones(8, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        out, total = triton.layer_norm_fn(x.cuda(), ones, None, prenorm=True, residual_in_fp32=True)
    assert (out.dtype, total.dtype) == (torch.half, torch.float32)
    ref.agree(
        lambda x, x1, w: layer_norm.dropout_add_layer_norm_parallel_residual(
            x, x1, None, w, None, None, None, 0.0, 1e-5
        )[0],
        lambda x, x1, w: ref.norm(x + x1, w, 0, 1e-5, False),
        [x, x.flip(0), x[0]],
    )
    ref.agree(
        lambda x, w, linear: triton.layer_norm_linear_fn(
            x, w, None, linear, None, is_rms_norm=True
        ),
        lambda x, w, linear: ref.norm(x, w, 0, 1e-6, True) @ linear.T,
        [x, x[0], x.flip(1)],
    )


@program(flags=ref.PROVIDE)
def test_cross_entropy():
    from flash_attn.losses.cross_entropy import CrossEntropyLoss

    torch.manual_seed(0)
    labels = torch.tensor([3, -100, 0, 10, 7])
    for reduction, smoothing, scale, z, inplace in itertools.product(
        ("mean", "sum", "none"), (0.0, 0.2), (1.0, 0.7), (0.0, 0.01), (False, True)
    ):

        def want(logits, o=(reduction, smoothing, scale, z)):
            logits = logits * o[2]
            rows = F.cross_entropy(logits, labels, reduction="none", label_smoothing=o[1])
            rows = rows + o[3] * logits.logsumexp(1).square() * (labels >= 0)
            return {"none": rows, "sum": rows.sum(), "mean": rows.sum() / 4}[o[0]]

        loss = CrossEntropyLoss(-100, reduction, smoothing, scale, z, inplace)
        out = ref.agree(
            lambda t, f=loss: f(t * 1, labels.cuda()), want, [torch.randn(5, 11).half()]
        )
        assert out.dtype == torch.float32


@program(flags=ref.PROVIDE)
def test_perceptrons():
    from flash_attn.modules.mlp import FusedMLP, GatedMlp, Mlp
    from flash_attn.ops.activations import swiglu
    from flash_attn.ops.fused_dense import FusedDense

    for layer, activation, hidden in (
        (Mlp(6), F.gelu, 24),
        (FusedMLP(6), partial(F.gelu, approximate="tanh"), 24),
        (FusedMLP(6, 5, activation="sqrelu"), lambda y: y.relu() ** 2, 5),
        (GatedMlp(6, multiple_of=5), F.glu, 20),
        (
            GatedMlp(6, 4, activation=F.silu, multiple_of=1),
            lambda y: y[:, :4] * F.silu(y[:, 4:]),
            4,
        ),
    ):
        host = copy.deepcopy(layer).double()
        assert layer.fc2.in_features == hidden
        ref.agree(
            layer.cuda(), lambda x, m=host, f=activation: m.fc2(f(m.fc1(x))), [torch.randn(3, 6)]
        )
    ref.agree(swiglu, lambda x, y: x * x.sigmoid() * y, list(torch.randn(2, 9).half()))
    dense, x = (
        FusedDense(6, 2, return_residual=True, device="cuda"),
        torch.randn(3, 6, device="cuda"),
    )
    assert dense(x)[1] is x and torch.equal(dense(x)[0], F.linear(x, dense.weight, dense.bias))
    with pytest.raises(RuntimeError, match="tensor parallelism"):
        dense(x, process_group=object())


@program(flags=ref.PROVIDE)
def test_multi_head_attention():
    from flash_attn.modules.mha import MHA, get_alibi_slopes
    from flash_attn.utils.generation import InferenceParams

    assert get_alibi_slopes(6) == [2**-2, 2**-4, 2**-6, 2**-8, 2**-1, 2**-3]
    torch.manual_seed(0)
    x = torch.randn(2, 7, 64).half()
    angles = torch.arange(7)[:, None] * 10000 ** -(torch.arange(4).double() / 4)
    for flash, key_heads in itertools.product((False, True), (4, 2)):
        options = {"causal": True, "layer_idx": 0, "rotary_emb_dim": 8, "checkpointing": flash}
        layer = MHA(64, 4, key_heads, use_flash_attn=flash, use_alibi=flash, **options).half()
        host, layer = copy.deepcopy(layer).double(), layer.cuda()
        slopes = torch.tensor(get_alibi_slopes(4)) if flash else None

        def want(x, host=host, heads=(4, key_heads, key_heads), slopes=slopes):
            q, k, v = host.Wqkv(x).unflatten(2, (-1, 16)).split(heads, 2)
            q, k = (ref.rotated(t, angles.cos(), angles.sin(), False) for t in (q, k))
            return host.out_proj(ref.attention(q, k, v, causal=True, slopes=slopes).flatten(2))

        whole = ref.agree(layer, want, [x])
        params = InferenceParams(max_seqlen=9, max_batch_size=3)
        with torch.no_grad():
            for start, end in ((0, 4), (4, 5), (5, 7)):
                params.seqlen_offset = start
                step = layer(x[:, start:end].cuda(), inference_params=params)
                ref.close(step, whole[:, start:end].cpu().double(), 3e-3)

    x, memory = x.cuda(), torch.randn(2, 5, 64).half().cuda()
    plain, flash = (
        MHA(64, 4, cross_attn=True, use_flash_attn=f).half().cuda() for f in (False, True)
    )
    flash.load_state_dict(plain.state_dict())
    real = torch.tensor([[1, 1, 0, 0, 0], [1] * 5], dtype=torch.bool).cuda()
    spans = {"cu_seqlens": ref.starts([7, 7]), "cu_seqlens_k": ref.starts([2, 5])}
    packed = flash(x.flatten(0, 1), memory[real], max_seqlen=7, max_seqlen_k=5, **spans)
    ref.close(packed.view(2, 7, 64), plain(x, memory, real).detach().cpu().double(), 3e-3)


@program(flags=ref.PROVIDE)
def test_separately_built_extensions():
    import dropout_layer_norm
    import rotary_emb
    import xentropy_cuda_lib

    torch.manual_seed(0)
    x, (cos, sin) = torch.randn(5, 2, 8), torch.randn(2, 5, 4)
    for back in (False, True):
        halves = x.cuda().chunk(2, -1)
        rotary_emb.apply_rotary(*halves, cos[:, None].cuda(), sin[:, None].cuda(), *halves, back)
        want = ref.rotated(x.double(), cos, -sin if back else sin, False)
        ref.close(torch.cat(halves, -1), want, 1e-6)

    logits, labels, upstream = torch.randn(4, 9), torch.tensor([0, 8, 3, 3]), torch.randn(4)
    leaf = logits.double().requires_grad_()
    want = F.cross_entropy(leaf, labels, reduction="none", label_smoothing=0.1)
    want.backward(upstream.double())
    losses, lse = xentropy_cuda_lib.forward(logits.cuda(), labels.cuda(), 0.1)
    grad = xentropy_cuda_lib.backward(upstream.cuda(), logits.cuda(), lse, labels.cuda(), 0.1, True)
    ref.close(losses, want.detach(), 1e-6)
    ref.close(grad, leaf.grad, 1e-6)

    for rms in (False, True):
        host = [*torch.randn(2, 5, 8), *torch.randn(3, 8)]
        x0, residual, gamma, beta, columns = (t.cuda() for t in host)
        rows, (dz, dx) = torch.rand(5).cuda(), torch.randn(2, 5, 8).cuda()
        shared = (rows, columns, None, None, 0.3)
        out, total, kept, mean, rsigma = dropout_layer_norm.dropout_add_ln_fwd(
            x0, residual, gamma, beta, *shared, 1e-5, 1.0, 0, None, False, rms
        )
        grads = dropout_layer_norm.dropout_add_ln_bwd(
            dz, dx, total, x0, kept, mean, rsigma, gamma, *shared, 1.0, 0, True, rms
        )
        leaves = [t.double().requires_grad_() for t in host]
        summed = leaves[0] * rows.cpu()[:, None] * leaves[4] * kept.cpu() / 0.7 + leaves[1]
        want = ref.norm(summed, leaves[2], leaves[3], 1e-5, rms)
        torch.autograd.backward((want, summed), (dz.cpu().double(), dx.cpu().double()))
        ref.close(out, want.detach(), 1e-5)
        for got, leaf in zip((*grads[:4], grads[6]), leaves, strict=True):
            ref.close(got, leaf.grad, 1e-5)


@program(flags=ref.PROVIDE)
def test_a_program_keeps_its_own_module_of_such_a_name():
    from pathlib import Path

    Path("rotary_emb.py").write_text("OWN = True")
    import rotary_emb

    assert rotary_emb.OWN
