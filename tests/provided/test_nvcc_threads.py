"""`--provide nvcc`: the GPU's arithmetic and timing. These sources use no torch header."""

import ctypes
import os
from ctypes import c_void_p

import torch
from harness import ROOT, program
from torch.utils import cpp_extension

PROVIDED = {
    "flags": ("--provide", "all"),
    "PYTHONWARNINGS": "ignore:cudashim",
    "SOURCES": ROOT / "tests/provided/extension",
}


@program(**PROVIDED)
def test_threads_keep_a_gpus_timing_whether_split_or_on_fibers():
    torch.manual_seed(0)
    source = os.path.join(os.environ["SOURCES"], "timing.cu")
    # A kernel that may call into another file cannot be split.
    for flags in ([], ["-rdc=true"]):
        path = cpp_extension.load(
            "timing", [source], extra_cuda_cflags=flags, is_python_module=False
        )
        library = ctypes.CDLL(path)
        for _ in range(10):
            x = torch.randperm(256).float()
            spellings = """conditional_write through_pointer through_references through_template
                through_member not_even_volatile"""
            sums = "sum_in_helpers sum_in_a_tree sum_in_strides"
            expected = {
                **dict.fromkeys(spellings.split(), x[:32].max()[None]),
                **dict.fromkeys(sums.split(), x.view(4, 64).sum(1)),
                "warp_scan": x[:32].cumsum(0),
                "waits_for_a_later_lane": torch.tensor([7]),
                "unnamed_indices": x[:64] + torch.arange(64) % 32,
                "jumps": torch.tensor([0, 201, 202, 3, 4, 0, 5, -3]),
                "grid_stride": 2 * x[:250],
                "does_not_split<float>": x[:64],
            }
            for name, values in expected.items():
                given, out = x.cuda(), torch.zeros(256, device="cuda")
                library.run_case(
                    name.encode(), c_void_p(given.data_ptr()), c_void_p(out.data_ptr())
                )
                assert out.tolist() == values.tolist() + [0] * (256 - len(values)), (name, flags)


@program(**PROVIDED)
def test_casts_shifts_and_divisions_give_what_ptx_gives():
    source = os.path.join(os.environ["SOURCES"], "arithmetic.cu")
    library = ctypes.CDLL(cpp_extension.load("arithmetic", [source], is_python_module=False))

    def run(which, values, width):
        given = torch.tensor(values, device="cuda")
        given = given.int() if given.dtype is torch.int64 else given
        out = torch.zeros(len(values), width, dtype=torch.int64, device="cuda")
        library.run_case(ord(which), len(values), *(c_void_p(t.data_ptr()) for t in (given, out)))
        return out.tolist()

    most, least = 2**31 - 1, -(2**31)
    assert run("c", [300.5, -2.5, 2.0**40, -torch.inf, torch.nan], 16) == [
        [300] * 10 + [300, 300, 44, 300, 300, 1],
        [-2] * 10 + [0, -2, 0, -2, -2, 1],
        [most] * 10 + [2**32 - 1, 2**40, 255, most, most, 1],
        [least] * 10 + [0, -(2**63), 0, least, least, 1],
        [0] * 10 + [0, -(2**63), 0, least, 0, 1],
    ]
    assert run("s", [1, 32, 60, -1], 8) == [
        [0x1FE, 0x7F800000, -128, 512, 0x1FE, 6, 9, 1],
        [0, 0, -1, 2**40, 0, 0, 9, 0],
        [0, 0, -1, 0, 0, 0, 9, 0],
        [0, 0, -1, 128, 0, 0, 9, 0],
    ]
    by_four, by_zero, by_minus_one, _ = run("d", [4, 0, -1, least], 4)
    assert (by_four, by_minus_one) == ([25, 0, least // 4, 1], [-100, 0, least, 1])
    assert by_zero[3] == 1  # its quotients are unspecified
