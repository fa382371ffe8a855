"""Norms, rotary, SwiGLU, cross entropy and Adam reach vendors' kernels, over mocks of them."""

import itertools
import warnings
from functools import partial

import torch
from harness import program
from torch.nn import functional as F

from tests.provided import reference as ref
from tests.provided import vendor_kernels as mocks


@program(flags=ref.PROVIDE)
def test_each_vendor_gets_what_it_accepts_and_the_results_are_right():
    from apex.normalization.fused_layer_norm import fused_layer_norm_affine, fused_rms_norm_affine
    from flash_attn.layers.rotary import apply_rotary_emb
    from flash_attn.ops.activations import swiglu

    from cudashim._ops.fused import routing, vendors

    torch.manual_seed(0)
    x, weight = torch.randn(2, 5, 3, 16).half(), torch.randn(16).half()
    cos, sin = (torch.rand(2, 7, 4) * 2 - 1).half()  # off the unit circle, and for half of dim
    offsets = torch.tensor([2, 0])
    at = offsets[:, None] + torch.arange(5)

    def rotary(interleaved, **options):
        return lambda x: apply_rotary_emb(x, cos.cuda(), sin.cuda(), interleaved, **options)

    work = {
        "rms": (
            lambda x, w: fused_rms_norm_affine(x, w, [16], 0.1),
            lambda x, w: ref.norm(x, w, None, 0.1, True),
            [x, weight],
        ),
        "layer": (
            lambda x, w, b: fused_layer_norm_affine(x, w, b, [16], 0.1),
            lambda x, w, b: ref.norm(x, w, b, 0.1, False),
            [x, weight, weight.flip(0)],
        ),
        "rotary": (rotary(False), lambda x: ref.rotated(x, cos[:5], sin[:5], False), [x]),
        "interleaved": (rotary(True), lambda x: ref.rotated(x, cos[:5], sin[:5], True), [x]),
        "offsets": (
            rotary(False, seqlen_offsets=offsets.cuda()),
            lambda x: ref.rotated(x, cos[at], sin[at], False),
            [x],
        ),
        "swiglu": (swiglu, lambda a, b: F.silu(a) * b, [x, x.flip(0)]),
    }
    rotaries = "rotary interleaved offsets"
    for vendor, add, in_training, in_inference in (
        (vendors.npu, mocks.add_ascend, f"rms {rotaries} swiglu", ""),
        (vendors.musa, mocks.add_musa, "rms rotary offsets swiglu", ""),
        (vendors.mlu, mocks.add_cambricon, rotaries, "rms layer"),
        (vendors.hpu, mocks.add_gaudi, "rms", ""),
    ):
        calls = add()
        routing.KERNELS = vendor.KERNELS
        routing._offered.cache_clear()
        for name, (ours, reference, inputs) in work.items():
            calls.clear()
            ref.agree(ours, reference, inputs, (vendor, name))
            assert bool(calls) == (name in in_training.split()), (vendor, name)
            calls.clear()
            ref.close(
                ours(*(t.cuda() for t in inputs)), reference(*(t.double() for t in inputs)), 3e-3
            )
            assert bool(calls) == (name in f"{in_training} {in_inference}".split()), (vendor, name)


@program("npu", flags=ref.PROVIDE)
def test_ascend_s_loss_is_float32_and_its_limits_are_kept():
    from flash_attn.layers.rotary import apply_rotary_emb
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
    from xformers.ops import SwiGLU

    calls = mocks.add_ascend()
    logits, labels = torch.randn(4, 9).bfloat16(), torch.tensor([0, -100, 8, 3])
    for smoothing, route in ((0.0, "npu_cross_entropy_loss"), (0.1, ref.UNFUSED)):
        loss = partial(CrossEntropyLoss(label_smoothing=smoothing), target=labels.cuda())
        want = partial(F.cross_entropy, target=labels, label_smoothing=smoothing)
        ref.close(ref.agree(loss, want, [logits]), want(logits.double()), 1e-6)
        assert ref.routes(partial(loss, logits.cuda())) == {route}
    SwiGLU(8, 6).cuda()(torch.randn(3, 8, device="cuda"))
    assert calls[-1] == "npu_swiglu"
    many_heads, table = torch.randn(1, 2, 1000, 4, device="cuda"), torch.ones(2, 2, device="cuda")
    assert ref.routes(partial(apply_rotary_emb, many_heads, table, table)) == {ref.UNFUSED}


@program("npu", flags=ref.PROVIDE)
def test_a_wrong_kernel_is_dropped():
    from flash_attn.ops.rms_norm import rms_norm

    from cudashim._ops import trust

    faults, inputs = set(), [torch.randn(3, 16).half(), torch.randn(16).half()]
    mocks.add_ascend(faults)
    for fault, words in (("ignores epsilon", "its result"), ("has no weight gradient", "dweight")):
        faults.clear(), faults.add(fault), trust.faults.clear(), ref.usage.forget()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ref.agree(
                partial(rms_norm, epsilon=0.5), lambda *t: ref.norm(*t, None, 0.5, True), inputs
            )
        assert len(caught) == 1 and words in str(caught[0].message), fault
    on_gpu = [tensor.cuda() for tensor in inputs]
    assert ref.routes(partial(rms_norm, *on_gpu, 0.5)) == {"npu_rms_norm"}  # with no gradients


@program(flags=ref.PROVIDE)
def test_adam_takes_the_fused_operator_for_any_dtype_and_layout():
    from apex.optimizers import FusedAdam

    for decoupled, corrected in itertools.product((True, False), repeat=2):
        torch.manual_seed(0)
        starts = [torch.randn(3, 4), torch.randn(4, 3).T, torch.randn(5).half()]
        ours = [t.cuda().requires_grad_() for t in starts]
        options = {"adam_w_mode": decoupled, "bias_correction": corrected, "weight_decay": 0.3}
        optimizer, grads = FusedAdam(ours, 0.1, **options), [torch.randn(t.shape) for t in starts]
        for param, grad in zip(ours, grads, strict=True):
            param.grad = grad.to(param)
        name = "torch._fused_adamw_" if decoupled else "torch._fused_adam_"
        taken = ref.routes(optimizer.step, of="amp_C")
        assert taken == {name if corrected else "torch's foreach operators"}
        for param, start, grad in zip(ours, starts, grads, strict=True):
            grad = grad.double() + (0 if decoupled else 0.3 * start)
            move = grad.sign() * (1 if corrected else 0.1 / 0.001**0.5) + 0.3 * start * decoupled
            ref.close(param, start - 0.1 * move, 10 * ref.TOLERANCE[start.dtype])
