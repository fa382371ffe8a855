"""`--provide triton`: kernels give what they give when compiled."""

import json

import pytest

pytest.importorskip("triton")

import torch
import triton
import triton.language as tl
from harness import program, run, run_forked
from triton.language import exp
from triton.language.extra import libdevice
from triton.language.extra.cuda.libdevice import tanh

# Kernels on the host warn once, which test_the_report holds.
PROVIDED = {"flags": ("--provide", "all"), "PYTHONWARNINGS": "ignore:cudashim"}


@program("sim", **PROVIDED)
def test_narrow_floats_agree_with_torch():
    @triton.jit
    def compute(x, y, out, wide, N: tl.constexpr):
        at = tl.arange(0, N)
        a, b = tl.load(x + at), tl.load(y + at)
        tl.store(out + at, a * b - a)
        tl.store(out + N + at, tl.where(a < b, -a, tl.maximum(a, b)))
        tl.store(out + 2 * N + at, tl.load(wide + at))
        tl.store(out + 3 * N + at, (at - 9).to(a.dtype) + (a > 0).to(a.dtype) + 1.5)
        tl.store(out + 4 * N + at, tl.cumsum(a, 0))
        tl.store(out + 5 * N + at, a.max(0) + tl.min(a) + tl.argmin(a, 0))
        tl.store(out + 6 * N + at, tl.load(x + at, at < 3, other=-2.5))

    torch.manual_seed(0)
    for dtype in (torch.bfloat16, torch.float16):
        x, y = torch.randn(2, 64, device="cuda").to(dtype)
        wide = torch.randn(64, device="cuda")
        wide[:4] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 1.9999, float("inf")])
        out, at = torch.empty(7, 64, device="cuda", dtype=dtype), torch.arange(64, device="cuda")
        compute[(1,)](x, y, out, wide, 64)
        assert torch.equal(out[0], x * y - x)
        assert torch.equal(out[1], torch.where(x < y, -x, torch.maximum(x, y)))
        assert torch.equal(out[2], wide.to(dtype))
        assert torch.equal(out[3], (at - 9).to(dtype) + (x > 0) + 1.5)
        torch.testing.assert_close(out[4], x.float().cumsum(0).to(dtype))
        torch.testing.assert_close(out[5, 0], (x.max().float() + x.min() + x.argmin()).to(dtype))
        assert torch.equal(out[6], x.where(at < 3, -2.5))


@program(**PROVIDED)
def test_dot_atomics_and_float8():
    @triton.jit
    def product(x, out, N: tl.constexpr):
        at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
        tl.store(out + at, tl.dot(tl.load(x + at), tl.trans(tl.load(x + at))))

    @triton.jit
    def add_to_bins(x, bins, N: tl.constexpr):
        at = tl.arange(0, N)
        tl.atomic_add(bins + at % 2, tl.load(x + at), mask=at != 3)

    @triton.jit
    def convert(x, out, N: tl.constexpr, ROUNDING: tl.constexpr = None):
        at = tl.arange(0, N)
        tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty, fp_downcast_rounding=ROUNDING))

    torch.manual_seed(0)
    values = torch.randn(16, 16, device="cuda")
    for dtype in (torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2):
        narrow, out = torch.empty_like(values, dtype=dtype), torch.empty_like(values)
        convert[(1,)](values, narrow, 256)
        assert torch.equal(narrow.float(), values.to(dtype).float())
        product[(1,)](narrow, out, 16)
        torch.testing.assert_close(out, narrow.float() @ narrow.float().T)
        convert[(1,)](values, narrow, 256, "rtz")
        assert (narrow.float().abs() <= values.abs()).all()
        assert (narrow.float() - values).abs().max() < 4 * torch.finfo(dtype).eps

    huge = torch.tensor([1e6, -1e6], device="cuda")
    narrow = torch.empty_like(huge, dtype=torch.float8_e4m3fn)
    convert[(1,)](huge, narrow, 2)
    assert narrow.float().tolist() == [448, -448]

    lacks_bfloat16_atomics = triton.__version__.startswith("3.2.")
    for dtype in [torch.float16] if lacks_bfloat16_atomics else [torch.bfloat16, torch.float16]:
        bins = torch.zeros(2, device="cuda", dtype=dtype)
        add_to_bins[(2,)](torch.arange(8, device="cuda").to(dtype) / 2, bins, 8)
        assert bins.tolist() == [12, 13]


@program(**PROVIDED)
def test_python_syntax_has_the_compilers_meaning():
    @triton.jit
    def halve(x):
        return x / 2

    @triton.jit
    def kernel(out, scale, flag, big, missing):
        at = tl.arange(0, 4)
        tl.store(out + at, 1.0, mask=at > 0 and at < 3)
        tl.store(out + 4 + at, 1.0, mask=at == 0 or at == 3)
        tl.store(out + 8 + at, min(at, 2) + max(at, 1))
        for i in tl.range(-3, 1, num_stages=2):
            tl.store(out + 15 + i, (i // 2).to(tl.float32))
        if not flag and missing is None:
            tl.store(out + 16 + at, halve(scale.to(tl.float64)) + big // 2**30)
        x = at.to(tl.float32)
        tl.store(out + 20 + at, tanh(x) + libdevice.pow(x, 2.0) + exp(x) + libdevice.llrint(x / 2))

    out = torch.zeros(6, 4, device="cuda")
    kernel[lambda meta: [int(meta["scale"])]](out, 1.0, False, 2**31, None, num_warps=8)
    assert out[:5].tolist() == [[0, 1, 1, 0], [1, 0, 0, 1], [1, 2, 4, 5], [-1, -1, 0, 0], [2.5] * 4]
    x = torch.arange(4.0, device="cuda")
    torch.testing.assert_close(out[5], x.tanh() + x**2 + x.exp() + (x / 2).round())
    assert "np" not in globals()  # the interpreter's own names stay out of the program


@program("sim", **PROVIDED)
def test_autotuning_picks_a_valid_configuration_and_runs_it_once():
    seen = []
    configs = [triton.Config({"BLOCK": b}, pre_hook=seen.append) for b in (2, 4, 8, 16)]
    prune = {"early_config_prune": lambda configs, named, **more: configs[1:]}

    @triton.autotune(
        configs, ["n"], prune_configs_by=prune, reset_to_zero=["total"], restore_value=["x"]
    )
    @triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
    @triton.jit
    def kernel(x, count, total, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(count, 1)
        tl.static_assert(BLOCK > 4 and EVEN)
        tl.atomic_add(total, tl.sum(tl.load(x + at)))
        tl.store(x + at, tl.load(x + at) + 1)

    x, total = torch.ones(16, device="cuda"), torch.full((1,), 99.0, device="cuda")
    count = torch.zeros(1, device="cuda", dtype=torch.int32)
    kernel[lambda meta: (16 // meta["BLOCK"],)](x, count, total, 16)
    assert kernel.best_config.kwargs["BLOCK"] == seen[-1]["BLOCK"] == 8
    assert (x.tolist(), count.item(), total.item()) == ([2] * 16, 2, 16)


@program(**PROVIDED)
def test_views_edited_source_warm_up_and_the_driver():
    @triton.jit
    def shift(source, target, N: tl.constexpr):
        tl.store(target + tl.arange(0, N), tl.load(source + tl.arange(0, N)) + 100)
        tl.store(target + N, tl.load(source + 2))

    x = torch.arange(8.0, device="cuda:1")
    shift[(1,)](x[:1], x[2:], 2)
    assert x.tolist() == [0, 1, 100, 101, 100, 5, 6, 7]
    edit = getattr(shift, "_unsafe_update_src", lambda text: setattr(shift, "src", text))  # 3.2
    edit(shift.src.replace("100", "200"))
    compiled = shift.warmup(x, x, N=2, grid=(1,))
    assert x[0] == 0 and compiled.n_regs > 0
    compiled[(1, 1, 1)](x, x, 2)
    assert x[0] == 200

    driver = triton.runtime.driver.active
    assert driver.get_current_target().backend == "cuda"
    assert driver.get_active_torch_device() == torch.device("cuda:0")
    assert triton.testing.do_bench(lambda: x + 1, warmup=1, rep=1) > 0


@program(**PROVIDED)
def test_what_cannot_be_right_raises():
    @triton.jit
    def assembly(x):
        tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)

    @triton.jit
    def indirect(table):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)

    x = torch.zeros(4, device="cuda")
    with pytest.raises(RuntimeError, match="inline_asm_elementwise is unsupported"):
        assembly[(1,)](x)
    with pytest.raises(ValueError, match="cpu tensor"):
        indirect[(1,)](torch.zeros(1))
    indirect[(1,)](torch.tensor([x.data_ptr()], device="cuda"))  # this memory is the host's
    assert x.tolist() == [1, 0, 0, 0]


@program(**PROVIDED)
def test_programs_that_run_in_one_pass_give_what_each_would():
    @triton.jit
    def decayed(a, x, b, y):
        return a * b, b * x + y

    @triton.jit
    def rows(x, out, calls, N: tl.constexpr):
        row, at = tl.program_id(0) + 4 * tl.program_id(1), tl.arange(0, N)
        values = tl.load(x + row * N + at, at <= row, other=-1.0)
        tl.store(x + row * N + at, tl.load(x + row * N + at) + 1)  # undone when they part ways
        tl.atomic_add(calls, 1)
        if row % 3 == 1:
            return
        out += row * 4 * N
        square = values[:, None] * at[None, :]
        tl.store(out + at, tl.sum(tl.dot(square, square.T, allow_tf32=False), 1) + tl.max(square))
        tl.store(out + N + at, tl.associative_scan((values * 0 + 0.5, values), 0, decayed)[1])
        tl.store(out + 2 * N + at, tl.cumsum(values, 0, reverse=True) + tl.argmax(values, 0))
        for step in range(row, 20, 7):
            tl.store(out + 3 * N + step // 7, step + tl.xor_sum(at + row, 0))

    torch.manual_seed(0)
    x, at = torch.randn(12, 16, device="cuda"), torch.arange(16, device="cuda")
    before, out = x.clone(), torch.zeros(12, 4, 16, device="cuda")
    calls = torch.zeros(1, dtype=torch.int32, device="cuda")
    rows[(4, 3)](x, out, calls, 16)
    assert torch.equal(x, before + 1) and calls.item() == 12
    expected = torch.zeros_like(out)
    for row in (row for row in range(12) if row % 3 != 1):
        values, xor = before[row].where(at <= row, -1), 0
        square = values[:, None] * at
        expected[row, 0] = (square @ square.T).sum(1) + square.max()
        expected[row, 1] = (0.5 ** (at[:, None] - at)).tril() @ values
        expected[row, 2] = values.flip(0).cumsum(0).flip(0) + values.argmax()
        for each in range(16):
            xor ^= each + row
        for step in range(row, 20, 7):
            expected[row, 3, step // 7] = step + xor
    torch.testing.assert_close(out, expected, atol=1e-2, rtol=1e-4)

    passes = []

    @triton.jit
    def number(out):
        passes.append(None)  # which only an interpreter allows
        tl.store(out + tl.program_id(0), tl.program_id(0))

    number[(192,)](x)
    assert x.flatten().tolist() == list(range(192)) and len(passes) == 2

    @triton.jit
    def in_turn(lock, total):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0)

    in_turn[(9,)](torch.zeros_like(calls), calls)
    assert calls.item() == 21


@program("cpu", **PROVIDED)
def test_a_captured_kernel_runs_at_each_replay_and_not_before():
    @triton.jit
    def count(total, places, N: tl.constexpr):
        tl.store(total, tl.load(total) + 1)
        tl.store(places + tl.arange(0, N), N - 1 - tl.arange(0, N))

    total, x = torch.zeros(1, device="cuda"), torch.arange(4.0, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        places = torch.empty(4, dtype=torch.int64, device="cuda")
        count[(1,)](total, places, 4)
        result = x[places] * total
    assert total.item() == 0
    graph.replay(), graph.replay()
    assert result.tolist() == [6, 4, 2, 0]


@program(**PROVIDED)
def test_torch_compile_sees_no_gpu_triton_and_still_runs_the_kernel():
    from torch.utils._triton import has_triton

    @triton.jit
    def double(x, N: tl.constexpr):
        tl.store(x + tl.arange(0, N), 2 * tl.load(x + tl.arange(0, N)))

    @torch.compile(backend="eager")
    def step(x):
        y = x + 1
        double[(1,)](y, N=4)
        return y + 1

    assert not has_triton()
    assert step(torch.ones(4, device="cuda")).tolist() == [5] * 4


FILL = """
import triton
import triton.language as tl

@triton.jit
def fill(x):
    tl.store(x, 3.0)

import torch
x = torch.zeros(1, device="cuda")
for _ in range(3):
    fill[(1,)](x)
assert x.item() == 3
"""


def test_the_report_has_calls_and_time(tmp_path):
    report = tmp_path / "report.json"
    done = run(FILL, "--provide", "triton", "--strict", "--report-file", report, backend="cpu")
    row = next(r for r in json.loads(report.read_text())["calls"] if "fill" in r["call"])
    assert (row["call"], row["count"], row["fidelity"]) == ("Triton kernel fill", 3, "emulated")
    assert row["seconds"] > 0 and done.stderr.count("far slower") == 1


def test_without_the_flag_the_error_names_it(tmp_path):
    (tmp_path / "fill.py").write_text(FILL)
    done = run_forked(tmp_path / "fill.py", "sim", tmp_path)
    assert done.returncode == 1 and "pass --provide triton" in done.stderr, done.stderr


def test_a_vendors_triton_gets_the_launch(tmp_path):
    """The vendor's compiler and driver are mocks, registered as a backend of the real Triton."""
    source = """
        import sys, types
        import triton
        import triton.language as tl
        from triton.backends import Backend, backends
        from triton.backends.compiler import GPUTarget

        class Driver:
            def get_current_target(self):
                return GPUTarget("sim", "x1", 16)

        class Compiler:
            def __init__(self, target):
                assert target.backend == "sim"
            def parse_options(self, given):
                return types.SimpleNamespace(num_warps=4)

        backends["sim"] = Backend(Compiler, Driver)
        triton.runtime.driver.set_active(Driver())
        own = sys.modules["triton.language.extra.sim.libdevice"] = types.ModuleType("libdevice")
        own.tanh = lambda x: x
        launches = []
        triton.JITFunction.run = lambda self, *args, **kwargs: launches.append((args, kwargs))

        import torch
        from triton.language.extra.cuda.libdevice import tanh

        @triton.jit
        def kernel(x, num_stages):
            pass

        x = torch.zeros(1, device="cuda")
        kernel[(1,)](x, num_stages=2, num_warps=8, maxnreg=64)
        assert launches[0][0][0] is x and tanh is own.tanh
        assert launches[0][1] == dict(grid=(1,), warmup=False, num_stages=2, num_warps=8)
        assert triton.runtime.driver.active.get_current_target() == GPUTarget("cuda", 80, 32)
    """
    run(source, "--provide", "triton", "--strict", cwd=tmp_path)
