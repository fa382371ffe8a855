"""The cpu backend is right where it can tell a tensor's side, and says so where it cannot."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import program, run, warnings_in

import cudashim


@program("sim", "cpu")
def test_autocast_gives_cudas_dtypes():
    half = torch.full((4, 4), 0.5, device="cuda", dtype=torch.float16)
    full, image = half.float(), half[None, None]
    with torch.autocast("cuda"):
        widened = [
            half.sum(),
            half.sum(0),
            half.exp(),
            half**2,
            2**half,
            half.cumsum(0),
            half.softmax(0),
        ]
        widened += [half.norm(), F.layer_norm(half, (4,)), F.interpolate(image, scale_factor=2)]
        widened += [torch.addcmul(half, full, half), half[0].dot(full[0]), half.rsqrt(), 1 / half]
        lowered = [
            full @ full,
            full.mv(full[0]),
            torch.einsum("ij,jk", full, full),
            half[0].dot(half[0]),
        ]
        lowered += [half.sum(dtype=torch.float16), half.softmax(0, torch.float16)]
        lowered += [F.pad(image, (1, 1, 1, 1), "reflect"), F.pad(image, (1, 1, 1, 1), "replicate")]
        assert half.double().sum().dtype is torch.float64 and half.int().sum().dtype is torch.int64
        assert (half * 40).exp().isfinite().all()
    assert [tensor.dtype for tensor in widened] == [torch.float32] * len(widened)
    assert [tensor.dtype for tensor in lowered] == [torch.float16] * len(lowered)
    with cudashim.native(), torch.autocast("cpu", torch.float16):
        assert torch.ones(2, dtype=torch.float16).sum().dtype is torch.float16


@program("cpu")
def test_every_operator_with_a_rule_for_cuda_has_one_here():
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    missing = [n for n in names if has_rule(n, "AutocastCUDA") and not has_rule(n, "AutocastCPU")]
    # Only a build for a GPU has these, and only its own recurrent layers call them.
    assert set(missing) <= {"aten::_cudnn_rnn", "aten::miopen_rnn"}, missing


@program("sim", "cpu")
def test_float32_autocast_is_entered_again_by_checkpointing():
    x = torch.ones(2, 2, device="cuda", dtype=torch.float16, requires_grad=True)
    with torch.autocast("cuda", dtype=torch.float32):
        y = torch.utils.checkpoint.checkpoint(lambda t: (t @ t).sin(), x, use_reentrant=False)
    y.sum().backward()
    assert y.dtype is torch.float32 and x.grad.dtype is torch.float16


def test_a_test_for_cuda_is_told_once_with_its_line():
    source = """\
        import torch
        host = torch.ones(1)
        gpu = host.cuda()
        assert not host.is_cuda and host.device.type == "cpu"
        torch.zeros(1, device=gpu.device)
        where = (gpu + 1).device
        where.type
        gpu.is_cuda
    """
    done = run(source, backend=None)
    assert len(warnings_in(done)) == 1 and "--backend sim" in warnings_in(done)[0]
    assert "program.py:6: CudaShimWarning" in done.stderr


@program("cpu")
def test_what_cannot_be_right_raises_under_strict():
    cudashim.install(strict=True)
    gpu = torch.ones(2, device="cuda")
    computed = gpu * 2
    for read in (
        lambda: gpu.is_cuda,
        lambda: computed.device.type,
        torch.compile(lambda: gpu.is_cuda, backend="eager"),
    ):
        with pytest.raises(RuntimeError, match="tensors report cpu"):
            read()
    copy = computed.to("cuda")
    for write in (lambda: copy.add_(1), lambda: copy[:1].zero_(), lambda: copy.__setitem__(0, 5)):
        with pytest.raises(RuntimeError, match="does not reach it"):
            write()
    with pytest.raises(RuntimeError, match="no leaf"):
        (gpu * 2).requires_grad_().cuda()
    with (
        pytest.raises(RuntimeError, match="repeats the write"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        computed += 1
    torch.manual_seed(1)
    torch.cuda.manual_seed(2)
    for draw in (
        lambda: F.dropout(gpu),
        lambda: (gpu + 1).normal_(),
        lambda: torch.randn_like(gpu),
        lambda: (gpu + 1).multinomial(1),
    ):
        with pytest.raises(RuntimeError, match=r"follows torch\.manual_seed"):
            draw()


@program("cpu", flags=["--strict"])
def test_ordinary_programs_are_not_told_anything():
    warnings.simplefilter("error", cudashim.CudaShimWarning)
    torch.cuda.manual_seed_all(3)
    torch.manual_seed(3)
    F.dropout(torch.ones(2).cuda() + 1)
    torch.manual_seed(4)
    torch.cuda.manual_seed(4)
    F.dropout(torch.ones(2).cuda() + 1)
    batch = next(iter(torch.utils.data.DataLoader([(torch.ones(2), 1)])))
    for host in (torch.ones(2), torch.from_numpy(np.ones(2)), batch[0], torch.ones(2).cuda().cpu()):
        host.cuda().div_(2)
        assert host.sum().item() == 2
    moved = (torch.ones(2) * 2).cuda()  # nobody holds the source, so nobody can miss the write
    moved += 1
    assert torch.randn(2, requires_grad=True).cuda().grad_fn is not None


@program("sim", "cpu")
def test_a_capture_leaves_host_tensors_to_the_host():
    x, count = torch.ones(2, device="cuda"), torch.zeros(())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count += 1
        scratch = torch.zeros(1)
        y = x * (count + 1).item()
    scratch += 5
    x += 1
    graph.replay()
    assert (y.tolist(), count.item(), scratch.item()) == ([4, 4], 1, 5)


@program("cpu")
def test_nothing_that_a_program_set_outlives_uninstall():
    first = torch.rand(2, device="cuda")
    torch.cuda.set_device(1)
    torch.cuda.manual_seed_all(9)
    torch.backends.cuda.enable_math_sdp(False)
    cudashim.uninstall()
    cudashim.install("cpu", devices=1, quiet=True)
    assert torch.cuda.current_device() == 0 and torch.backends.cuda.math_sdp_enabled()
    assert torch.equal(torch.rand(2, device="cuda"), first)


@program("cpu")
def test_pooling_and_antialiased_resizing_take_half_precision():
    functional = torch.nn.functional

    def work(x):
        smaller = functional.interpolate(x, size=[4, 4], mode="bicubic", antialias=True)
        return functional.avg_pool3d(smaller, 2)

    x = torch.rand(1, 2, 6, 6, device="cuda")
    compiled = torch.compile(work, backend="aot_eager", fullgraph=True)
    for version in work, compiled:
        torch.testing.assert_close(version(x.half()), work(x).half(), atol=2e-3, rtol=0)
    if hasattr(torch.jit, "script"):
        layers = torch.nn.Sequential(torch.nn.Upsample(scale_factor=2.0), torch.nn.AvgPool3d(2))
        assert torch.jit.script(layers)(x).equal(layers(x))
