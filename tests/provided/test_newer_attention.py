"""FlashAttention 3 and SageAttention, against attention's definition."""

from functools import partial

import pytest
import torch
from harness import program, run

from tests.provided import reference as ref


@program("sim", "npu", flags=ref.PROVIDE)
def test_flash_attention_3():
    from flash_attn_interface import flash_attn_func, flash_attn_varlen_func

    torch.manual_seed(0)
    q, k, v = (torch.randn(2, n, h, d).half() for n, h, d in ((7, 4, 8), (9, 2, 8), (9, 2, 16)))
    want = partial(ref.attention, causal=True)
    ref.agree(lambda *t: flash_attn_func(*t, causal=True)[0], want, [q, k, v])
    chunks = (torch.arange(7)[:, None] + 2) // 4 != torch.arange(9) // 4
    ref.agree(
        partial(flash_attn_func, causal=True, attention_chunk=4, return_attn_probs=False),
        partial(want, bias=torch.zeros(7, 9).masked_fill(chunks, -torch.inf)),
        [q, k, v],
    )
    ref.agree(
        lambda q, k, v, qv: flash_attn_func(q, k, v, qv=qv)[0],
        lambda q, k, v, qv: ref.attention(torch.cat((q, qv), 3), torch.cat((k, v), 3), v),
        [q, k, v, torch.randn(2, 7, 4, 16).half()],
    )

    # Taking the result alone leaves the fused route alone; the log-sum-exp is there when asked.
    on_gpu = [t.cuda() for t in (q, k, v)]
    assert ref.routes(lambda: flash_attn_func(*on_gpu)[0]) == {"scaled_dot_product_attention"}
    _, lse = pair = flash_attn_func(*on_gpu)
    ref.close(lse, ref.scores(q.double(), k.double()).logsumexp(-1), 1e-4)
    with pytest.raises(AttributeError, match=r"--provide flash_attn_interface==3\.0\.0"):
        pair.view(-1)

    used = [torch.tensor(each, dtype=torch.int32, device="cuda") for each in ([3, 7], [9, 2])]
    spans = (ref.starts([7, 7]), ref.starts([9, 9]), 7, 9, *used)
    out = flash_attn_varlen_func(*(t.flatten(0, 1) for t in on_gpu), *spans)[0]
    q, k, v = q.double(), k.double(), v.double()
    ref.close(out[:3], ref.attention(q[:1, :3], k[:1], v[:1])[0], 3e-3)
    ref.close(out[7:], ref.attention(q[1:], k[1:, :2], v[1:, :2])[0], 3e-3)
    assert not out[3:7].any()


@program(flags=ref.PROVIDE)
def test_flash_attention_3_appends_packed_keys_to_pages():
    from flash_attn_interface import flash_attn_with_kvcache

    q, k, v = torch.randn(3, 4, 2, 8, device="cuda").half()
    pages = torch.randn(2, 4, 3, 2, 8, device="cuda").half()
    table, lengths = (torch.tensor(t).int().cuda() for t in ([[3, 0], [1, 2]], [2, 4]))
    packed = {"cu_seqlens_q": ref.starts([3, 1]), "cu_seqlens_k_new": ref.starts([3, 1])}
    old = pages.cpu().double()
    out = flash_attn_with_kvcache(
        q, *pages, k, v, cache_seqlens=lengths, page_table=table, causal=True, **packed
    )
    new = torch.stack((k, v)).cpu().double()
    both = torch.cat((old[:, 3, :2], new[:, :3], old[:, 1], old[:, 2, :1], new[:, 3:]), 1)
    ref.close(out, ref.packed(q.cpu().double(), *both, [3, 1], [5, 5], causal=True), 3e-3)
    assert torch.equal(pages[0, 0, :2], k[1:3])


def test_each_is_opted_in_to_by_its_own_name():
    source = """
        import importlib.util, torch
        from flash_attn_3.flash_attn_interface import flash_attn_func
        x = torch.ones(1, 2, 1, 8, device="cuda").half()
        assert torch.equal(flash_attn_func(x, x, x), x)
        assert not any(map(importlib.util.find_spec, ("flash_attn", "sageattention")))
    """
    run(source, "--provide", "flash_attn_interface==3.0.0")


@program("sim", "npu", flags=ref.PROVIDE)
def test_sage_attention():
    import sageattention as sage

    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 6, heads, 16).half() for heads in (4, 2, 2))
    want = ref.attention(q.double(), k.double(), v.double(), causal=True, scale=0.3)
    heads_first = [t.cuda().transpose(1, 2) for t in (q, k, v)]
    out, lse = sage.sageattn(*heads_first, is_causal=True, sm_scale=0.3, return_lse=True)
    ref.close(out.transpose(1, 2), want, 3e-3)
    ref.close(lse, ref.scores(q.double(), k.double(), 0.3, True).logsumexp(-1), 1e-4)
    mask = torch.ones(6, 6, dtype=torch.bool, device="cuda").tril()
    out = sage.sageattn_qk_int8_pv_fp16_triton(
        q.cuda(), k.cuda(), v.cuda(), "NHD", attn_mask=mask, sm_scale=0.3
    )
    ref.close(out, want, 3e-3)
    starts = ref.starts([6, 6])
    tokens = (t.cuda().flatten(0, 1) for t in (q, k, v))
    ref.close(
        sage.sageattn_varlen(*tokens, starts, starts, 6, 6, True, 0.3), want.flatten(0, 1), 3e-3
    )
    with pytest.raises(AssertionError, match="float16"):
        sage.sageattn(*(t.float() for t in heads_first))
