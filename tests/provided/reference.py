"""Attention in float64 on the host, written from its definition, and how to compare with it."""

import itertools
import re

import torch

from cudashim._core import state, usage
from cudashim._ops.common import UNFUSED as UNFUSED

PROVIDE = ("--provide", "all")
TOLERANCE = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2.5e-2}


def scores(q, k, scale=None, causal=False, window=(-1, -1), softcap=0.0, slopes=None, bias=0.0):
    """With flash_attn's conventions: (batch, length, heads, dim), aligned at the bottom right."""
    k = k.repeat_interleave(q.shape[2] // k.shape[2], 2)
    found = torch.einsum("bihd,bjhd->bhij", q, k) * (scale or q.shape[3] ** -0.5)
    if softcap:
        found = softcap * (found / softcap).tanh()
    ahead = torch.arange(k.shape[1]) - torch.arange(q.shape[1])[:, None] - k.shape[1] + q.shape[1]
    if slopes is not None:
        found = found - slopes.double()[..., None, None] * ahead.abs()
    left, right = window[0], 0 if causal else window[1]
    hidden = ((left >= 0) & (ahead < -left)) | ((right >= 0) & (ahead > right))
    return (found + bias).masked_fill(hidden, -torch.inf)


def attention(q, k, v, kept=1.0, **options):
    weights = scores(q, k, **options).exp()
    weights = weights / weights.sum(-1, keepdim=True).clamp_min(1e-100) * kept
    return torch.einsum(
        "bhij,bjhd->bihd", weights, v.repeat_interleave(q.shape[2] // v.shape[2], 2)
    )


def packed(q, k, v, q_lengths, k_lengths, slopes=None, **options):
    own = [slopes] * len(q_lengths) if slopes is None or slopes.ndim == 1 else slopes
    parts = zip(q.split(q_lengths), k.split(k_lengths), v.split(k_lengths), own, strict=True)
    return torch.cat(
        [attention(a[None], b[None], c[None], slopes=s, **options)[0] for a, b, c, s in parts]
    )


def rotated(x, cos, sin, interleaved):
    """By complex multiplication. The tables are (..., length, pairs)."""
    pairs = cos.shape[-1]
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turn = torch.complex(cos.double(), sin.double())[..., None, :]
    z = torch.complex(x[..., first], x[..., second]) * turn
    return x.index_copy(-1, first, z.real).index_copy(-1, second, z.imag)


def norm(x, weight, bias, eps, rms):
    x = x if rms else x - x.mean(-1, keepdim=True)
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight + (
        0 if bias is None else bias
    )


def starts(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")


def close(got, want, tolerance, what=None):
    assert got.shape == want.shape, (got.shape, want.shape, what)
    if want.numel():
        error = (got.detach().cpu().double() - want).abs().max() / want.abs().max().clamp_min(1)
        assert error <= tolerance, (error, what)


def agree(function, reference, inputs, what=None, tolerance=None):
    """Results and gradients, of the one on the GPU and the other in float64. Returns the results."""
    tolerance = tolerance or max(TOLERANCE[tensor.dtype] for tensor in inputs)
    ours = [tensor.cuda().requires_grad_() for tensor in inputs]
    theirs = [tensor.double().requires_grad_() for tensor in inputs]
    results, wanted = function(*ours), reference(*theirs)
    each = [r if isinstance(r, tuple) else (r,) for r in (results, wanted)]
    upstream = [torch.randn(got.shape).to(got.dtype) for got in each[0]]
    for got, want in zip(*each, strict=True):
        assert got.device == ours[0].device, what
        close(got, want, tolerance, what)
    grads = torch.autograd.grad(each[0], ours, [u.cuda() for u in upstream])
    wanted_grads = torch.autograd.grad(each[1], theirs, [u.double() for u in upstream])
    for index, (got, want) in enumerate(zip(grads, wanted_grads, strict=True)):
        close(got, want, 2 * tolerance, (f"gradient {index}", what))
    return results


def routes(function, of="attn|attention"):
    """The routes that the report lists in a call, for the functions whose names match."""
    usage.forget()
    state.recording = True
    function()
    return {reason for call, reason in usage.rows if re.search(of, call)}


def flash_options(rng, heads, sequences):
    """For flash_attn, and for the reference."""
    options = {
        "scale": rng.choice([None, 0.3]),
        "causal": rng.random() < 0.5,
        "window": (rng.choice([-1, -1, 0, 3, 50]), rng.choice([-1, -1, 0, 2, 50])),
        "softcap": rng.choice([0.0, 0.0, 0.0, 1.5]),
        "slopes": rng.choice(
            [None] * 4 + [torch.rand(heads) / 4, torch.rand(sequences, heads) / 4]
        ),
    }
    names = ("softmax_scale", "causal", "window_size", "softcap", "alibi_slopes")
    given = dict(zip(names, options.values(), strict=True))
    if options["slopes"] is not None:
        given["alibi_slopes"] = options["slopes"].cuda()
    return given, options
