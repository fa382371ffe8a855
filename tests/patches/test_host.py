"""The host device, as programs meet it through the shim."""

import copy
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import program, run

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
    torch.cuda.init()
    missing = [
        n for n in names if has_rule(n, "AutocastCUDA") and not has_rule(n, "AutocastPrivateUse1")
    ]
    # Only a build for a GPU has these, and only its own recurrent layers call them.
    allowed = {"aten::_cudnn_rnn", "aten::miopen_rnn"}
    # torch 2.16 leaves this one out of its header's lists, so 16-bit inputs raise.
    assert set(missing) <= allowed | {"aten::linalg_matrix_sqrth"}, missing


@program("sim", "cpu")
def test_float32_autocast_is_entered_again_by_checkpointing():
    x = torch.ones(2, 2, device="cuda", dtype=torch.float16, requires_grad=True)
    with torch.autocast("cuda", dtype=torch.float32):
        y = torch.utils.checkpoint.checkpoint(lambda t: (t @ t).sin(), x, use_reentrant=False)
    y.sum().backward()
    assert y.dtype is torch.float32 and x.grad.dtype is torch.float16


def test_the_default_is_one_device_with_the_machines_memory():
    source = """
        import os, torch
        # Autograd counts devices now, before ours has loaded.
        torch.ones(1, requires_grad=True).sum().backward()
        weight = torch.ones(2, device="cuda", requires_grad=True)
        weight.square().sum().backward()
        assert weight.grad.is_cuda and weight.grad.tolist() == [2, 2]
        free, total = torch.cuda.mem_get_info()
        assert 0 < free < total == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        held = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        assert free - torch.cuda.mem_get_info()[0] >= 63 << 20
        print(torch.cuda.device_count(), torch.cuda.get_device_name())
    """
    done = run(source, backend=None)
    assert (done.stdout, done.stderr) == ("1 CPU\n", "cudashim: running CUDA code on the CPU\n")
    assert run(source, "--devices", "2", backend=None).stdout == "2 CPU\n"


def test_a_plugin_in_the_devices_slot_is_an_error_with_the_way_out():
    source = """
        import torch, cudashim
        torch.utils.rename_privateuse1_backend("acme")
        cudashim.install("cpu")
        torch.ones(1).cuda()
    """
    last = run(source, shim=False, check=False).stderr.splitlines()[-1]
    assert "'acme' is already loaded" in last and "TORCH_DEVICE_BACKEND_AUTOLOAD=0" in last


@program("cpu")
def test_lstm_agrees_with_the_hosts_and_runs_whole_sequences():
    for options in {}, {"bias": False, "num_layers": 2, "bidirectional": True, "batch_first": True}:
        on_host = torch.nn.LSTM(5, 7, **options)
        layer = copy.deepcopy(on_host).cuda()
        batch, before = torch.randn(40, 40, 5), torch.sim.kernel_count()
        results = []
        for model, x in (layer, batch.cuda()), (on_host, batch):
            output, (hidden, cell) = model(x.requires_grad_())
            assert torch.sim.kernel_count() - before < 40 or model is on_host
            (output.sum() + cell.square().sum()).backward()
            results.append([output, hidden, cell, x.grad, *(p.grad for p in model.parameters())])
        torch.testing.assert_close(*results, check_device=False, atol=1e-4, rtol=1e-4)
        with torch.autocast("cuda"):
            assert layer(batch.cuda())[0].dtype is torch.float16
        with pytest.raises(RuntimeError, match="same device"):
            layer(batch)


@program("cpu")
def test_bfloat16_is_widened_only_where_the_processor_lacks_it():
    from cudashim._device import runtime

    def widens(product, shape, dtype):
        x = torch.ones(shape, device="cuda", dtype=dtype)
        with torch.autograd.profiler.profile() as profile:
            assert getattr(torch, product)(x, x).eq(8).all()
        inside = [
            e for e in profile.function_events if e.cpu_parent and product in e.cpu_parent.name
        ]
        return any(event.name == "aten::to" for event in inside)

    for is_fast, *call in (False, "mm", (8, 8)), (True, "bmm", (1, 8, 8)):  # each asks once
        runtime.library.sim_set_fast_bfloat16(is_fast)
        assert widens(*call, torch.float16) and widens(*call, torch.bfloat16) is not is_fast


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
def test_the_device_outlives_uninstall_and_what_a_program_set_does_not():
    kept = torch.rand(2, device="cuda")
    torch.backends.cuda.enable_math_sdp(False)
    cudashim.uninstall()
    cudashim.install(quiet=True)
    assert cudashim.active_backend().name == "cpu" and torch.backends.cuda.math_sdp_enabled()
    assert (kept + 1).is_cuda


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
    layers = torch.nn.Sequential(torch.nn.Upsample(scale_factor=2.0), torch.nn.AvgPool3d(2))
    assert torch.jit.script(layers)(x).equal(layers(x))
