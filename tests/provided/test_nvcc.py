"""`--provide nvcc`: kernels and their host code behave as on a GPU. The sources are in extension/."""

import os
import runpy
import subprocess
import sys

import pytest
import torch
from harness import ROOT, environment, program

# Kernels on the host warn once, which test_nvcc_build.py holds.
PROVIDED = {
    "flags": ("--provide", "all"),
    "PYTHONWARNINGS": "ignore:cudashim",
    "SAMPLE": ROOT / "tests/provided/extension/sample.py",
}


@pytest.fixture(scope="module", autouse=True)
def build_first():
    """From an empty cache this can take longer than a forked test is allowed."""
    runner = [sys.executable, "-m", "cudashim.run", "--backend", "cpu", "--provide", "nvcc"]
    subprocess.run([*runner, PROVIDED["SAMPLE"]], env=environment(), check=True)


@program("cpu", "npu", **PROVIDED)
def test_the_language():
    built = runpy.run_path(os.environ["SAMPLE"])["load"]()
    torch.set_num_threads(3)
    lanes = range(64)
    early = [[102 - t + b + 49000 if t >= 3 else 0 for t in range(100)] for b in (0, 1)]
    expected = {
        "indices": [2 * i for i in range(288)],
        "shuffles": [t // 8 * 8 + 3 for t in lanes]
        + [t - 2 if t % 16 >= 2 else t for t in lanes]
        + [t + 5 if t % 32 < 27 else t for t in lanes]
        + [t & ~8 for t in lanes],
        "votes": [0xAAA] * 12 + [6, 36] * 6 + [0xF] * 4 + [0xF0] * 4 + [0xF00] * 4 + [2] * 12,
        "early_exit": early[0] + early[1],
        "lockstep": [sum(lanes)],
        "missing_barrier": [611] * 64,
        "functor": list(reversed(lanes)),
        "groups": [28] * 8 + [1092] * 8 + [156] * 8 + [1220] * 8,
        "atomics": [256, 256, -256, 128, 6, 255, 255, 512],
        "by_address": [1, 2, 3, 116, 1, 2, 3, 126],
        "intrinsics": [
            2,
            3,
            0,
            0,
            31,
            4,
            2,
            0x5522,
            3,
            1,
            1,
            0,
            0.5,
            0,
            2,
            2,
            11,
            65504,
            7,
            -9,
            800,
            1,
        ],
    }
    with pytest.raises(RuntimeError, match=r"device-side assert.*language.cu:\d+.*!= 40"):
        built.run_case("asserts", torch.zeros(1, device="cuda"))
    with pytest.raises(RuntimeError, match="invalid configuration"):
        built.run_case("too_many_threads", torch.zeros(1, device="cuda"))
    for name, values in expected.items():
        out = torch.zeros(300, device="cuda")
        built.run_case(name, out)
        assert out.tolist() == values + [0] * (300 - len(values)), (name, out.tolist())


@program(**PROVIDED)
def test_math_is_within_two_units_in_the_last_place():
    built = runpy.run_path(os.environ["SAMPLE"])["load"]()
    torch.manual_seed(0)
    any_bits = torch.randint(-(2**31), 2**31, (100_000,), dtype=torch.int32).view(torch.float32)
    edges = torch.tensor([0, -0.0, 1, -1, 88.7, 88.8, -103, 65519, 65520, torch.inf, -torch.inf])
    x = torch.cat([any_bits, edges, torch.randn(100_000), 40 * torch.randn(50_000)])
    out, narrow = (result.cpu() for result in built.math(x.cuda()))
    exact = x.double()
    for row, want in zip(
        out[[0, 1, 2, 4]], (exact.exp(), exact.log(), exact.tanh(), exact.erfinv()), strict=True
    ):
        torch.testing.assert_close(row, want.float(), rtol=2**-22, atol=2**-148, equal_nan=True)
    for result in (narrow, out[3]):
        torch.testing.assert_close(result.float(), x.half().float(), rtol=0, atol=0, equal_nan=True)


@program("cpu", "npu", **PROVIDED)
def test_writes_aliases_operators_and_autograd():
    built = runpy.run_path(os.environ["SAMPLE"])["load"]()
    for dtype in (torch.float64, torch.half, torch.bfloat16):
        x = torch.arange(6, device="cuda:1").to(dtype)
        target = x[3:]
        assert built.add_into(x[:3], target) is target
        assert x.tolist() == [0, 1, 2, 3, 5, 7]

    ones = torch.ones(64, device="cuda:1")
    total = torch.ops.sample.twice_the_sum(ones)
    assert total.item() == 128 and total.device == ones.device
    for twice in (built.twice, torch.ops.sample.twice):
        x = torch.ones(3, device="cuda", requires_grad=True)
        twice(3 * x).sum().backward()
        assert x.grad.tolist() == [6] * 3
        with torch.inference_mode():
            assert twice(x + 1).tolist() == [4] * 3
    compiled = torch.compile(lambda x: built.twice(x + 1) + 1, backend="eager")
    assert compiled(ones).tolist() == [5] * 64


@program("cpu", "npu", **PROVIDED)
def test_each_tensor_stays_on_its_side():
    built = runpy.run_path(os.environ["SAMPLE"])["load"]()
    x, on_host, grown = (
        torch.zeros(2, device="cuda:1"),
        torch.ones(1),
        torch.empty(0, device="cuda:1"),
    )
    results = copy, uploaded, view, same = built.transfers(x, on_host, grown)
    assert [str(t.device) for t in results] == ["cpu", "cuda:0", "cuda:1", "cpu"]
    view += 5
    assert (x.tolist(), copy.tolist(), grown.tolist()) == ([0, 5], [1, 1], [7] * 3)
    assert same is on_host and uploaded.item() == 1
    with pytest.raises(RuntimeError, match="from must be a CUDA tensor"):
        built.add_into(on_host, x)
    with pytest.raises(RuntimeError, match="to must be on the GPU"):
        built.add_into(x, on_host)

    placed = built.placements(x, on_host, torch.device("cuda:1"))
    assert [str(t.device) for t in placed] == ["cpu", "cpu", "cuda:1", "cuda:0", "cuda:1"]
    assert torch.cuda.current_device() == 0
    sides = [torch.ops.sample.side(torch.zeros(1, device=name)) for name in ("cuda", "cpu", "cuda")]
    assert [side.item() for side in sides] == [2, 1, 2]


@program("cpu", "npu", **PROVIDED)
def test_a_kept_pointer_still_means_its_tensor():
    built = runpy.run_path(os.environ["SAMPLE"])["load"]()
    rows, keeper = torch.zeros(3, 1 << 14, device="cuda"), built.Keeper()
    keeper.keep(rows[1])
    keeper.by_pointer(0)
    rows += 10
    keeper.by_pointer(0), keeper.by_blob(), keeper.by_table()
    assert rows[1, :3].tolist() == [14, 14, 10] and rows.sum() == 10 * rows.numel() + 8
    with pytest.raises(RuntimeError, match=r"illegal memory access.*add_one"):
        built.Keeper().by_pointer(0)
    if hasattr(torch, "npu"):  # the next row was no argument, so it is not on the host
        with pytest.raises(RuntimeError, match=r"illegal memory access.*--backend cpu"):
            keeper.by_pointer(3 << 13)
    assert rows.sum() == 10 * rows.numel() + 8


@program("cpu", **PROVIDED)
def test_a_captured_kernel_runs_at_each_replay_and_not_before():
    built = runpy.run_path(os.environ["SAMPLE"])["load"]()
    x, total = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        built.add_into(x + 1, total)
        result = torch.ops.sample.twice_the_sum(torch.ops.sample.twice(total))
    assert not total.any()
    graph.replay()
    x += 1
    graph.replay()
    assert total.tolist() == [5] * 64 and result.item() == 4 * 5 * 64
