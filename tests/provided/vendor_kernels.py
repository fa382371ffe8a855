"""Vendors' fused operators for the simulator, with the argument checks of their source or docs.

Each `add_*` returns the list that gets the name of every call.
"""

import functools
import itertools
import sys
import types

import torch
from torch.nn import functional as F

from . import reference as ref

_libraries = []
_HALVES = (torch.float16, torch.bfloat16)
_FLOATS = (torch.float32, *_HALVES)


def _lengths(ends):
    return [end - start for start, end in itertools.pairwise([0, *ends])]


def _on_host(function, *tensors):
    wide = (None if t is None else t.cpu().double() for t in tensors)
    return function(*wide).to(tensors[0].dtype).to(tensors[0].device)


def _logged(calls, kernel):
    @functools.wraps(kernel)
    def call(*args, **kwargs):
        calls.append(kernel.__name__)
        return kernel(*args, **kwargs)

    return call


def _offer(calls, owner, *kernels):
    for kernel in kernels:
        setattr(owner, kernel.__name__, _logged(calls, kernel))


def _module(name):
    return sys.modules.setdefault(name, types.ModuleType(name))


def _rms_norm(x, weight, eps):
    return _on_host(lambda x, w: ref.norm(x, 1 if w is None else w, None, eps, True), x, weight)


def _turn(x, cos, sin, interleaved):
    """As vendors write it, with tables of the full width."""

    def turn(x, cos, sin):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        return x * cos + torch.stack((-b, a), -1 if interleaved else -2).flatten(-2) * sin

    return _on_host(turn, x, cos, sin)


def _swiglu(x):
    assert x.dtype in _FLOATS and x.shape[-1] % 2 == 0
    return _on_host(lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1], x)


def add_ascend_attention(faults=()):
    """Its list gets each call's layout and sparse mode."""
    calls = []

    def v3(q, k, v, head_num, input_layout, atten_mask=None, sparse_mode=0, **given):
        if "raises" in faults:
            raise RuntimeError("not in this toolkit")
        calls.append((input_layout, sparse_mode))
        assert input_layout == "BNSD" or not torch.npu.is_current_stream_capturing()
        if input_layout == "BNSD":
            q, k, v = (t.transpose(1, 2) for t in (q, k, v))
        assert head_num == q.shape[-2] <= 256 and q.shape[-1] <= 768 and k.shape == v.shape
        assert q.dtype == k.dtype == v.dtype and 0 < given["keep_prob"] <= 1
        assert (atten_mask is None) == (sparse_mode == 0)
        options = {"scale": given["scale"], "causal": sparse_mode == 3}
        if sparse_mode and not torch.npu.is_current_stream_capturing():
            assert atten_mask.shape == (2048, 2048) and atten_mask[1, :3].tolist() == [0, 0, 1]
        if sparse_mode == 2:
            options["bias"] = torch.full((q.shape[1], k.shape[1]), -torch.inf).triu(1)
        if sparse_mode == 4 and "ignores the window" not in faults:
            options["window"] = (given["pre_tockens"], given["next_tockens"])
        if "doubles dk" in faults:
            k = 2 * k - k.detach()
        if input_layout == "TND":
            lengths = [_lengths(given[f"actual_seq_{side}len"]) for side in ("q", "kv")]
            return [_on_host(lambda *t: ref.packed(*t, *lengths, **options), q, k, v)]
        if torch.npu.is_current_stream_capturing():  # a graph cannot hold a copy to the host
            heads_first = (t.transpose(1, 2) for t in (q, k, v))
            return [F.scaled_dot_product_attention(*heads_first, is_causal=sparse_mode == 3)]

        def attend():
            factors = q.new_ones(len(q), head_num, q.shape[1], k.shape[1], dtype=torch.float32)
            if "never drops" not in faults:
                factors = F.dropout(factors, 1 - given["keep_prob"])
            return _on_host(lambda *t: ref.attention(*t, kept=factors.cpu(), **options), q, k, v)

        out = attend()
        if "draws again for the gradients" in faults:
            other = attend()
            out = out.detach() + other - other.detach()
        return [out.transpose(1, 2) if input_layout == "BNSD" else out]

    def plain(*args, **kwargs):
        assert not torch.npu.is_current_stream_capturing(), "its seed is returned on the host"
        return v3(*args, **kwargs)

    torch.ops.npu.npu_fusion_attention, torch.ops.npu.npu_fusion_attention_v3 = plain, v3
    return calls


def add_packed_flash(vendor):
    """MLU's ignores a window, and MUSA's refuses one. Its list gets each call's keywords."""
    calls = []

    def attend(q, k, v, cu_q, cu_k, causal, scale):
        lengths = (_lengths(cu_q.tolist()[1:]), _lengths(cu_k.tolist()[1:]))
        return ref.packed(q, k, v, *lengths, causal=causal, scale=scale)

    def forward(q, k, v, cu_q, cu_k, max_q, max_k, dropout_p, causal, debug, scale=None, **rest):
        calls.append(rest)
        assert q.ndim == 3 and q.dtype in _HALVES and q.stride(-1) == 1 and q.shape[-1] <= 256
        assert cu_q.dtype == cu_k.dtype == torch.int32 and cu_q.shape == cu_k.shape
        assert vendor != "mlu" or len(cu_q) == len(q) // max_q + 1
        assert vendor != "musa" or (not rest and scale is None), "no scale before SDK 4.2"
        out = _on_host(lambda *t: attend(*t, cu_q, cu_k, causal, scale), q, k, v)
        return out, *(q.new_empty(0) for _ in range(4))

    def backward(grad, q, k, v, out, lse, cu_q, cu_k, max_q, max_k, p, causal, *_, scale=None):
        assert vendor != "musa"
        inputs = [t.detach().cpu().double().requires_grad_() for t in (q, k, v)]
        autograd = torch._C.DispatchKey.AutogradFunctionality  # which is off inside a kernel
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
            out = attend(*inputs, cu_q, cu_k, causal, scale)
            grads = torch.autograd.grad(out, inputs, grad.cpu().double())
        return tuple(part.to(q.dtype).to(q.device) for part in grads)

    # A plugin's kernel is there before the shim, which then adds none of its own.
    from cudashim._core import dispatch, state

    state.bound()
    dispatch._ours.discard(("aten::_flash_attention_forward", "PrivateUse1"))
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    library.impl("_flash_attention_forward", forward, "PrivateUse1")
    library.impl("_flash_attention_backward", backward, "PrivateUse1")
    return calls


def add_ascend(faults=()):
    calls = []

    def npu_rms_norm(x, gamma, epsilon=1e-6):
        assert 2 <= x.ndim <= 8 and x.dtype in _FLOATS and gamma.dtype in (x.dtype, torch.float32)
        if "has no weight gradient" in faults:
            gamma = gamma.detach() + 0 * gamma
        return _rms_norm(x, gamma, 1e-6 if "ignores epsilon" in faults else epsilon), None

    def npu_rotary_mul(x, r1, r2, rotary_mode="half"):
        batch, length, heads, dim = x.shape
        assert r1.shape == r2.shape == (1, length, 1, dim) and r1.dtype == r2.dtype == x.dtype
        assert dim < 896 and (max(batch, heads) if rotary_mode == "half" else batch * heads) < 1000
        return _turn(x, r1, r2, {"half": False, "interleave": True}[rotary_mode])

    def npu_swiglu(x, dim=-1):
        assert x.is_contiguous() and x.numel() and x.ndim <= 8 and dim == -1
        return _swiglu(x)

    def npu_cross_entropy_loss(x, target, reduction="mean"):
        assert x.ndim == 2 and x.dtype in _FLOATS and target.dtype == torch.int64
        assert 0 <= target.min() <= target.max() < x.shape[1] and 0 < len(x) <= 200_000
        return _on_host(lambda x: F.cross_entropy(x, target.cpu(), reduction=reduction), x), None

    _offer(calls, torch.ops.npu, npu_rms_norm, npu_rotary_mul, npu_swiglu, npu_cross_entropy_loss)
    return calls


def add_musa():
    calls = []

    def _fused_rmsnorm_forward(x, normalized_shape, eps, weight=None):
        assert normalized_shape == x.shape[-1:] and (weight is None or weight.dtype == x.dtype)
        return _rms_norm(x, weight, eps), None

    def rope(x, freq_cis, rotary_interleaved, batch_first):
        assert x.dtype in _FLOATS and freq_cis.shape == (x.shape[batch_first], x.shape[3])
        return _turn(x, freq_cis.cos()[:, None], freq_cis.sin()[:, None], rotary_interleaved)

    def swish_glu(x):
        return _swiglu(x)

    _offer(calls, torch.ops.aten, _fused_rmsnorm_forward)
    _offer(calls, F, rope, swish_glu)
    return calls


def add_cambricon():
    """None of these has a gradient."""
    calls = []

    def norm(rms, x, residual, gamma, beta, bias, eps, store_output_before_norm):
        assert all(part is None or part.dtype == x.dtype for part in (gamma, beta))
        assert residual is None and bias is None and not store_output_before_norm
        return _on_host(lambda *t: ref.norm(*t, eps, rms), x, gamma, beta).detach()

    def fused_rms_norm(*args):
        return norm(True, *args)

    def fused_layer_norm(*args):
        return norm(False, *args)

    def apply_rotary(x, sin, cos, positions, cu_seqlens, interleaved, discrete, ntk, max_seqlen):
        assert sin.dtype == cos.dtype == x.dtype and 2 <= x.shape[3] <= 256 and len(x) <= 10240
        assert max_seqlen == x.shape[1] and not (positions or cu_seqlens or discrete or ntk)
        return x.data.copy_(_turn(x, cos[:, None], sin[:, None], interleaved))

    _module("torch_mlu")
    _offer(calls, _module("torch_mlu_ops"), fused_rms_norm, fused_layer_norm, apply_rotary)
    return calls


def add_gaudi():
    calls = []

    def FusedRMSNorm(x, gamma, eps):
        return _rms_norm(x, gamma, eps)

    def FusedSDPA(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
        return F.scaled_dot_product_attention(q, k, v, attn_mask, dropout_p, is_causal, scale=scale)

    _module("habana_frameworks.torch")
    for place, kernel in (("normalization", FusedRMSNorm), ("kernels", FusedSDPA)):
        function = types.SimpleNamespace(apply=_logged(calls, kernel))
        setattr(_module(f"habana_frameworks.torch.hpex.{place}"), kernel.__name__, function)
    return calls
