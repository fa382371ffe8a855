"""Vendors' kernels, mocked from their documentation: they are used, checked, and dropped if wrong."""

import itertools
import warnings
from functools import partial

import torch
from harness import program

from tests.provided import reference as ref
from tests.provided import vendor_kernels


@program("npu", flags=ref.PROVIDE)
def test_ascend():
    from flash_attn import flash_attn_func, flash_attn_varlen_func
    from xformers.ops import LowerTriangularMask, memory_efficient_attention

    calls = vendor_kernels.add_ascend_attention()
    torch.manual_seed(0)
    for (n_q, n_k), options in itertools.product(
        [(12, 12), (5, 12), (12, 5)],
        [{}, {"causal": True}, {"window": (2, 1)}, {"window": (3, -1)}],
    ):
        given = {"causal": "causal" in options, "window_size": options.get("window", (-1, -1))}
        inputs = [torch.randn(2, n, h, 16).half() for n, h in ((n_q, 4), (n_k, 2), (n_k, 2))]
        ours = partial(flash_attn_func, **given)
        ref.agree(ours, partial(ref.attention, **options), inputs, (n_q, n_k, options))
        assert ref.routes(partial(ours, *(t.cuda() for t in inputs))) == {"npu_fusion_attention"}

        lengths = ([n_q, 3], [n_k, 3])
        tokens = [t.flatten(0, 1)[: t.shape[1] + 3] for t in inputs]
        spans = (*map(ref.starts, lengths), 12, 12)
        want = partial(ref.packed, q_lengths=lengths[0], k_lengths=lengths[1], **options)
        ref.agree(lambda *t, s=spans, o=given: flash_attn_varlen_func(*t, *s, **o), want, tokens)
        assert calls[-1][0] == ("TND" if n_q <= n_k or not options else "BSND")
    assert {mode for _, mode in calls} == {0, 3, 4}

    q, kv = torch.randn(1, 9, 2, 16).half(), torch.randn(1, 4, 2, 16).half()
    bias = torch.full((9, 4), -torch.inf).triu(1)
    ours = partial(memory_efficient_attention, attn_bias=LowerTriangularMask())
    ref.agree(ours, partial(ref.attention, bias=bias), [q, kv, kv])
    assert calls[-1] == ("BSND", 2)

    x = q.cuda().requires_grad_()
    assert ref.routes(lambda: flash_attn_func(x, x, x, 0.1)) == {"npu_fusion_attention"}
    for options in ({"softcap": 5.0}, {"deterministic": True}):
        assert ref.routes(partial(flash_attn_func, x, x, x, **options)) == {"a chunked computation"}


@program("npu", flags=ref.PROVIDE)
def test_a_wrong_kernel_is_dropped_for_what_it_gets_wrong():
    from flash_attn import flash_attn_func

    from cudashim._core import state

    faults = set()
    vendor_kernels.add_ascend_attention(faults)
    inputs = list(torch.randn(3, 1, 12, 2, 16).bfloat16())
    on_gpu = [t.cuda().requires_grad_() for t in inputs]
    for fault, words, options in (
        ("ignores the window", "its result is", {"window_size": (2, 2)}),
        ("doubles dk", "its dk is", {}),
        ("raises", "RuntimeError: not in this toolkit", {}),
        ("never drops", "dropout is missing", {"dropout_p": 0.2}),
        ("draws again for the gradients", "under dropout, its dq is", {"dropout_p": 0.2}),
    ):
        faults.clear(), faults.add(fault), state.reset()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            taken = ref.routes(lambda o=options: [flash_attn_func(*on_gpu, **o) for _ in range(2)])
        assert taken == {"scaled_dot_product_attention"}, fault
        assert len(caught) == 2 and all(words in str(w.message) for w in caught), fault  # and v3
        if fault == "ignores the window":
            ref.agree(
                partial(flash_attn_func, **options), partial(ref.attention, window=(2, 2)), inputs
            )
            assert ref.routes(partial(flash_attn_func, *on_gpu)) == {"npu_fusion_attention"}


@program("npu", flags=ref.PROVIDE)
def test_the_check_runs_once_and_leaves_no_trace():
    from flash_attn import flash_attn_func
    from torch.utils.checkpoint import checkpoint

    calls = vendor_kernels.add_ascend_attention()
    x = torch.randn(1, 6, 2, 16, device="cuda").half().requires_grad_()
    # Three leaves: the mock's gradients arrive from two threads, and would be summed in any order.
    inputs = [x.detach().requires_grad_() for _ in "qkv"]
    results, counts = [], []
    for _ in range(2):
        torch.manual_seed(0)
        calls.clear()
        out = checkpoint(flash_attn_func, *inputs, 0.5, use_reentrant=False)
        results.append([out, *torch.autograd.grad(out.sum(), inputs), torch.rand(3)])
        counts.append(len(calls))
    assert all(map(torch.equal, *results)) and counts[0] > counts[1] == 2
    with torch.inference_mode():
        assert ref.routes(lambda: flash_attn_func(x, x, x, causal=True)) == {"npu_fusion_attention"}


@program("npu", flags=ref.PROVIDE)
def test_a_graph_on_ascend_takes_the_operator_that_can_be_captured():
    from flash_attn import flash_attn_func

    vendor_kernels.add_ascend_attention()
    x, graph, outs = torch.randn(1, 6, 2, 16, device="cuda").half(), torch.cuda.CUDAGraph(), []

    def attend():
        outs.append(flash_attn_func(x, x, x, causal=True))

    assert ref.routes(attend) == {"npu_fusion_attention"}
    with torch.cuda.graph(graph):
        assert ref.routes(attend) == {"npu_fusion_attention_v3"}
    x.normal_()
    graph.replay()
    ref.close(outs[1], ref.attention(*[x.cpu().double()] * 3, causal=True), 3e-3)


@program(flags=ref.PROVIDE)
def test_our_own_packed_operator_is_not_taken_for_a_vendor_s():
    from flash_attn import flash_attn_varlen_qkvpacked_func

    qkv, starts = torch.randn(11, 3, 2, 16, device="cuda").half(), ref.starts([4, 7])
    assert torch._C._dispatch_has_kernel_for_dispatch_key(
        "aten::_flash_attention_forward", "PrivateUse1"
    )
    taken = ref.routes(partial(flash_attn_varlen_qkvpacked_func, qkv, starts, 7))
    assert taken == {"scaled_dot_product_attention"}


@program("mlu", "musa", flags=ref.PROVIDE, tolerates="no scale before SDK 4.2")
def test_packed_flash_is_given_only_what_its_vendor_takes():
    from flash_attn import flash_attn_varlen_func

    import cudashim

    vendor = cudashim.active_backend().name
    calls = vendor_kernels.add_packed_flash(vendor)
    inputs = [torch.randn(tokens, 2, 16).half() for tokens in (8, 11, 11)]
    for queries, options, takers in (
        ([4, 4], {}, "mlu musa"),
        ([3, 5], {}, "musa"),
        ([4, 4], {"scale": 0.4}, "mlu"),
        ([4, 4], {"window": (2, -1)}, ""),
    ):
        given = {
            "softmax_scale": options.get("scale"),
            "window_size": options.get("window", (-1, -1)),
        }
        spans = (ref.starts(queries), ref.starts([5, 6]), max(queries), 6)
        want = partial(ref.packed, q_lengths=queries, k_lengths=[5, 6], **options)

        def ours(*tensors, spans=spans, given=given):
            return flash_attn_varlen_func(*tensors, *spans, **given)

        on_gpu = [t.cuda() for t in inputs]
        ref.close(ours(*on_gpu), want(*(t.double() for t in inputs)), 3e-3)
        calls.clear()
        ours(*on_gpu)
        assert calls == [{}] * (vendor in takers), (queries, options)
        calls.clear()
        ref.agree(ours, want, inputs)
        assert bool(calls) == (vendor == "mlu" and vendor in takers), (queries, options)


@program(flags=ref.PROVIDE)
def test_gaudi():
    from flash_attn import flash_attn_func

    vendor_kernels.add_gaudi()
    inputs = list(torch.randn(3, 1, 12, 2, 16).bfloat16())
    for window, route in (((-1, 0), "FusedSDPA"), ((2, 0), "scaled_dot_product_attention")):
        ours = partial(flash_attn_func, softmax_scale=0.4, window_size=window)
        ref.agree(ours, partial(ref.attention, scale=0.4, window=window), inputs)
        assert ref.routes(partial(ours, *(t.cuda() for t in inputs))) == {route}
