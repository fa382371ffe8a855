"""Mamba's scan and convolution, against their definitions in float64."""

import itertools

import pytest
import torch
from harness import program
from torch.nn import functional as F

from tests.provided import reference as ref


@program("sim", "npu", flags=ref.PROVIDE)
def test_the_scan_and_its_gradients_across_blocks():
    import selective_scan_cuda as kernel

    from cudashim._ops import selective_scan

    selective_scan._LENGTHS = (4, 4)
    torch.manual_seed(0)

    def scan(u, delta, A, B, C, D, z, bias):
        delta, state, outs = F.softplus(delta + bias[:, None]), 0, []
        B, C = (t.repeat_interleave(2, 1) for t in (B, C))
        for t in range(u.shape[2]):
            step = delta[..., t, None]
            state = (step * A).exp() * state + step * B[..., t] * u[..., t, None]
            outs.append((state * C[..., t]).sum(-1))
        return (torch.stack(outs, 2) + D[:, None] * u) * F.silu(z), state

    for dtype in (torch.float32, torch.bfloat16):
        u, delta, z, upstream = torch.randn(4, 2, 4, 10).to(dtype)
        (B, C), (D, bias) = torch.randn(2, 2, 2, 3, 10).to(dtype), torch.randn(2, 4)
        given = [t.cuda() for t in (u, delta, -torch.rand(4, 3), B, C, D, z, bias)]
        wide = [t.cpu().double().requires_grad_() for t in given]
        want, last = scan(*wide)
        out, states, gated = kernel.fwd(*given, True)
        ref.close(gated, want, ref.TOLERANCE[dtype])
        ref.close(states[:, :, -1, 1::2], last, 2e-5)
        dz = torch.empty_like(out)
        *grads, again = kernel.bwd(*given, upstream.cuda(), states, out, dz, True, True)
        wanted = torch.autograd.grad(want, [*wide[:6], wide[7], wide[6]], upstream.double())
        for got, each in zip((*grads, again, dz), (*wanted, want, wanted[7]), strict=True):
            ref.close(got, each, ref.TOLERANCE[dtype])
    with pytest.raises(RuntimeError, match="delta must have dtype"):
        kernel.fwd(given[0], given[1].float(), *given[2:], True)


@program(flags=ref.PROVIDE)
def test_the_scan_never_holds_the_states_of_every_position():
    import selective_scan_cuda as kernel

    length, channels, states = 4096, 32, 64
    u = torch.rand(1, channels, length, device="cuda")
    B = torch.rand(1, 1, states, length, device="cuda")
    given = (u, u, -torch.rand(channels, states, device="cuda"), B, B, None, None, None)
    peaks = []
    for part in (length // 4, length):
        inputs = [t[..., :part] if t is not None and t.ndim > 2 else t for t in given]
        torch.cuda.reset_peak_memory_stats()
        out, ends = kernel.fwd(*inputs, False)
        kernel.bwd(*inputs, out, ends, None, None, False, False)
        peaks.append(torch.cuda.max_memory_allocated())
    assert 0 < peaks[1] - peaks[0] < length * channels * states * 4 / 8, peaks


@program("sim", "npu", flags=ref.PROVIDE)
def test_the_convolution_in_one_piece_in_steps_and_in_every_form_of_the_extension():
    import causal_conv1d_cuda as extension
    from causal_conv1d import causal_conv1d_fn, causal_conv1d_update

    def convolve(x, weight, bias):
        return F.silu(F.conv1d(F.pad(x, (2, 0)), weight[:, None], bias, groups=4))

    torch.manual_seed(0)
    inputs = [torch.randn(2, 4, 6), torch.randn(4, 3), torch.randn(4)]
    want = ref.agree(lambda *t: causal_conv1d_fn(*t, activation="silu"), convolve, inputs).detach()
    x, weight, bias = (t.cuda() for t in inputs)
    sequences = torch.tensor([[0, 0, 1, 1, 1, -1]] * 2, dtype=torch.int32, device="cuda")
    ref.agree(
        lambda *t: causal_conv1d_fn(*t, sequences, activation="silu"),
        lambda x, *t: F.pad(
            torch.cat([convolve(p, *t) for p in x[..., :5].split([2, 3], 2)], 2), (0, 1)
        ),
        inputs,
    )

    rows = torch.tensor([0, -1, 2], dtype=torch.int32, device="cuda")
    for is_ring in (False, True):
        state = torch.zeros(3, 4, 3, device="cuda")
        for t in range(6):
            lengths = torch.full_like(rows, t) if is_ring else None
            out = causal_conv1d_update(
                x[[0, 0, 1], :, t], state, weight, bias, "silu", lengths, rows
            )
            torch.testing.assert_close(out[::2], want[..., t])
        assert not state[1].any() and not out[1].any()

    leaves = [t.clone().requires_grad_() for t in (x, weight, bias)]
    grads = torch.autograd.grad(causal_conv1d_fn(*leaves, activation="silu"), leaves, x)
    for count, more in ((0, [None]), (1, [None] * 2), (3, [None] * 4 + [False])):
        found = extension.causal_conv1d_fwd(x, weight, bias, *[None] * count, True)
        torch.testing.assert_close(found, want)
        torch.testing.assert_close(
            extension.causal_conv1d_bwd(x, weight, bias, x, *more, True)[:3], grads
        )
    out, *targets = map(torch.zeros_like, itertools.chain([x], grads))
    extension.causal_conv1d_fwd(x, weight, bias, None, None, out, None, True)
    extension.causal_conv1d_bwd(x, weight, bias, x, None, None, None, *targets, None, True)
    torch.testing.assert_close([out, *targets], [want, *grads])
