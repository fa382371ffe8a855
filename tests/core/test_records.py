"""Each kind of record is applied, undone, and reported if its target has moved."""

import sys

import pytest
import torch
from harness import program

import cudashim
from cudashim._core import ledger, patcher
from cudashim._core.registry import Hook, Kernel, Patch, Replaceable, Variant


@program()
def test_hooks_kernels_and_variants_are_applied_and_undone():
    seen, answer = [], Replaceable(lambda: "usual")
    library = torch.library.Library("mine", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    x, start = torch.ones(1, device="cuda"), ledger.mark()
    patcher.apply(
        [
            Hook("this_is_late", seen.append),
            Kernel("mine::twice", None, lambda op, x: x * 2),
            Variant(answer, lambda: "other"),
        ]
    )
    assert (seen, torch.ops.mine.twice(x).item(), answer()) == ([], 2, "other")
    with open("this_is_late.py", "w"):
        __import__("importlib").invalidate_caches()
    assert seen == [] and __import__("this_is_late") is sys.modules["this_is_late"] is seen[0]
    ledger.undo(start)
    assert answer() == "usual" and not torch._C._dispatch_has_kernel_for_dispatch_key(
        "mine::twice", "PrivateUse1"
    )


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

    x = torch.ones(1, device="cuda")
    for statement in (
        lambda: torch.empty(4),
        lambda: torch.empty(4, device="cuda", dtype=torch.float16),
        lambda: torch.zeros_like(x, device=x.device),
        lambda: x.to("cuda"),
        lambda: x.to("cuda:0", torch.float16, non_blocking=True),
        lambda: x.to(torch.float16),
        lambda: x.is_cuda and x.device,
    ):
        assert 1 <= python_calls(statement) <= 3, statement.__code__.co_firstlineno


@program("npu")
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


@program("sim", "cpu")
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
