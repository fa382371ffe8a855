"""Vendors' attention operators for the simulator, written from their documentation."""

import itertools

import torch

from . import reference as ref

_libraries = []


def _lengths(ends):
    return [end - start for start, end in itertools.pairwise([0, *ends])]


def _on_host(function, q, k, v):
    return function(*(t.cpu().double() for t in (q, k, v))).to(q.dtype).to(q.device)


def add_ascend(faults=()):
    """Returns the list that gets each call's layout and sparse mode."""
    calls = []

    def kernel(
        q,
        k,
        v,
        head_num,
        layout,
        atten_mask=None,
        scale=1.0,
        keep_prob=1.0,
        pre_tockens=0,
        next_tockens=0,
        actual_seq_qlen=None,
        actual_seq_kvlen=None,
        sparse_mode=0,
    ):
        if "raises" in faults:
            raise RuntimeError("not in this toolkit")
        calls.append((layout, sparse_mode))
        assert head_num == q.shape[-2] and k.shape == v.shape
        assert (atten_mask is None) == (sparse_mode == 0)
        if sparse_mode:
            assert atten_mask.shape == (2048, 2048) and atten_mask[1, :3].tolist() == [0, 0, 1]
        options = {"scale": scale, "causal": sparse_mode == 3}
        if sparse_mode == 2:
            options["bias"] = torch.full((q.shape[1], k.shape[1]), -torch.inf).triu(1)
        if sparse_mode == 4 and "ignores the window" not in faults:
            options["window"] = (pre_tockens, next_tockens)
        if "doubles dk" in faults:
            k = 2 * k - k.detach()
        if keep_prob < 1 and "never drops" not in faults:
            v = v * torch.nn.functional.dropout(torch.ones_like(v), 1 - keep_prob)
        if layout == "BSND":
            return [_on_host(lambda *t: ref.attention(*t, **options), q, k, v)]
        lengths = (_lengths(actual_seq_qlen), _lengths(actual_seq_kvlen))
        return [_on_host(lambda *t: ref.packed(*t, *lengths, **options), q, k, v)]

    _libraries.append(library := torch.library.Library("npu", "FRAGMENT"))
    library.define(
        """npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num,
        str input_layout, Tensor? atten_mask=None, float scale=1., float keep_prob=1.,
        int pre_tockens=0, int next_tockens=0, int[]? actual_seq_qlen=None,
        int[]? actual_seq_kvlen=None, int sparse_mode=0) -> Tensor[]"""
    )
    library.impl("npu_fusion_attention", kernel, "CompositeImplicitAutograd")
    return calls


def add_packed_flash():
    """As MLU's does, it ignores a window."""

    def attend(q, k, v, cu_q, cu_k, causal, scale):
        lengths = (_lengths(cu_q.tolist()[1:]), _lengths(cu_k.tolist()[1:]))
        return ref.packed(q, k, v, *lengths, causal=causal, scale=scale)

    def forward(q, k, v, cu_q, cu_k, max_q, max_k, dropout_p, causal, debug, scale=None, **ignored):
        out = _on_host(lambda *t: attend(*t, cu_q, cu_k, causal, scale), q, k, v)
        return out, *(q.new_empty(0) for _ in range(4))

    def backward(
        grad, q, k, v, out, lse, cu_q, cu_k, max_q, max_k, p, causal, *_, scale=None, **ignored
    ):
        inputs = [t.detach().cpu().double().requires_grad_() for t in (q, k, v)]
        autograd = torch._C.DispatchKey.AutogradFunctionality  # which is off inside a kernel
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
            out = attend(*inputs, cu_q, cu_k, causal, scale)
            grads = torch.autograd.grad(out, inputs, grad.cpu().double())
        return tuple(part.to(q.dtype).to(q.device) for part in grads)

    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    library.impl("_flash_attention_forward", forward, "PrivateUse1")
    library.impl("_flash_attention_backward", backward, "PrivateUse1")
