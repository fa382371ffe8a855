"""Each kind of record is applied, undone, and reported if its target has moved."""

import importlib.util
import sys

import pytest
import torch
from harness import program, run

import cudashim
from cudashim._core import ledger, patcher
from cudashim._core.registry import Hook, Kernel, Patch


@program()
def test_hooks_and_kernels_are_applied_and_undone():
    seen = []
    library = torch.library.Library("mine", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    x, start = torch.ones(1, device="cuda"), ledger.mark()
    patcher.apply(
        [
            Hook("this_is_late", seen.append),
            Kernel("mine::twice", None, lambda op, x: x * 2),
        ]
    )
    assert (seen, torch.ops.mine.twice(x).item()) == ([], 2)
    with open("this_is_late.py", "w"):
        __import__("importlib").invalidate_caches()
    assert seen == [] and __import__("this_is_late") is sys.modules["this_is_late"] is seen[0]
    ledger.undo(start)
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("mine::twice", "PrivateUse1")


@program()
def test_a_module_that_has_moved_is_reported_when_its_package_loads():
    def keep(original, patch):
        return original

    patcher.apply(
        [Patch("wsgiref.gone.deeper:name", keep), Patch("wsgiref.util:guess_scheme", keep)]
    )
    patcher.apply([Patch("wsgiref.never:name", keep, optional=True)])
    with pytest.warns(cudashim.CudaShimWarning) as caught:
        __import__("wsgiref")
    assert ["wsgiref.gone.deeper has moved" in str(warning.message) for warning in caught] == [True]


@program("sim", "npu", "mps", "xpu", "hpu")
def test_a_device_that_has_been_seen_takes_the_fast_path():
    def python_calls(statement):
        names = []
        statement()
        sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code))
        statement()
        sys.setprofile(None)
        return sum("cudashim" in code.co_filename.split("/")[:-1] for code in names)

    x, host = torch.ones(1, device="cuda"), torch.ones(1)
    assert python_calls(lambda: torch.empty(1, pin_memory=True)) > 3  # the careful path
    for statement in (
        lambda: torch.empty(4),
        lambda: torch.empty(4, device="cuda", dtype=torch.float16),
        lambda: torch.zeros_like(x, device=x.device),
        lambda: x.to("cuda"),
        lambda: x.to("cuda:0", torch.float16, copy=True),
        lambda: x.to(torch.float16),
        lambda: x.is_cuda and x.device,
        lambda: host.is_cuda or host.device,
        lambda: x.cuda(),
        lambda: host.cuda(0),
    ):
        assert python_calls(statement) <= 3, statement.__code__.co_firstlineno


@program("npu", flags=["--float64", "narrow"])
def test_the_fast_path_still_narrows_float64():
    wide = torch.ones(1, dtype=torch.float64)
    torch.ones(1).to("cuda"), torch.ones(1, device="cuda")
    with pytest.warns(cudashim.CudaShimWarning, match="no float64"):
        made = [
            wide.to("cuda"),
            wide.new_ones(1, device="cuda"),
            wide.float().to("cuda", dtype=float),
        ]
    torch.set_default_dtype(torch.float64)
    made += [
        torch.ones(1, device="cuda"),
        torch.tensor([1.0], device="cuda"),
        torch.tensor(1.0, device="cuda"),
    ]
    assert [tensor.dtype for tensor in made] == [torch.float32] * 6


@program()
def test_a_wrapper_taken_earlier_follows_a_change_of_settings():
    from torch import zeros

    zeros(1, device="cuda")
    cudashim.install(report_file="report.json")
    zeros(1, device="cuda")
    assert [(row["call"], row["count"]) for row in cudashim.report()["calls"]] == [
        ("torch.zeros", 1)
    ]
    cudashim.uninstall()
    with pytest.raises((AssertionError, RuntimeError), match=r"CUDA|NVIDIA"):
        zeros(1, device="cuda")


@pytest.mark.parametrize("compiled", [True, False])
def test_the_answers_are_the_same_without_the_compiled_part(compiled):
    if compiled and not importlib.util.find_spec("cudashim._core.speedups.shortcuts"):
        pytest.skip("this install has no compiled part")
    source = f"""
        import pickle, sys, cudashim
        if not {compiled}:
            sys.modules["cudashim._core.speedups.shortcuts"] = None
        cudashim.install("sim")
        import torch
        print(cudashim._core.speedups.compiled is not None)
        def look(x):
            return x.is_cuda, str(x.device), str(torch.empty(1, device=x.device).device)
        gpu, host, options = torch.ones(1, device="cuda:1"), torch.ones(1), {{"device": "cuda"}}
        for repeat in range(3):
            counts = sys.getrefcount(gpu), sys.getrefcount(gpu.device)
            for _ in range(100):
                assert look(gpu) == (True, "cuda:1", "cuda:1") and look(host) == (False, "cpu", "cpu")
                assert look(torch.empty(1, device="meta")) == (False, "meta", "meta")
                assert gpu.cuda(1) is gpu and look(gpu.cuda(non_blocking=True))[1] == "cuda:0"
                assert torch.ones(1, **options).is_cuda and options == {{"device": "cuda"}}
                assert gpu.to("cuda:1") is gpu and gpu.to(gpu.device) is gpu.to(torch.float32)
                assert look(host.to(1))[:2] == (True, "cuda:1") and not gpu.to("cpu").is_cuda
                made = torch.ones(1, device="cuda:1", dtype=torch.half, requires_grad=True)
                like = torch.zeros_like(made, memory_format=torch.preserve_format)
                assert made.requires_grad and like.dtype is torch.half and like.device == gpu.device
            assert repeat == 0 or counts == (sys.getrefcount(gpu), sys.getrefcount(gpu.device))
            assert torch.nn.utils.rnn.pack_sequence([gpu]).data.device == gpu.device
            with cudashim.native():
                assert look(gpu) == (False, "sim:1", "sim:1")
            assert pickle.loads(pickle.dumps(host.to))("cuda").is_cuda
            assert torch.Tensor.to(host, "cuda").is_cuda and gpu.to.__name__ == "to"
    """
    assert run(source, shim=False).stdout == f"{compiled}\n"
