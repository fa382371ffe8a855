"""How `--provide nvcc` builds: refusals, the cache, ranks, Ctrl-C and setup.py.

These sources use no torch header, so each compiles in about a second.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import ROOT, environment, program, python, run, run_forked
from torch.utils import cpp_extension

from cudashim._provided.nvcc.refusals import unavailable_in

PROVIDED = {
    "flags": ("--provide", "all"),
    "PYTHONWARNINGS": "ignore:cudashim",
    "SAMPLE": ROOT / "tests/provided/extension/sample.py",
}
PLAIN = """
#include <cuda_runtime.h>
__global__ void fill(int* out) { *out = 7; }
extern "C" int answer() { return 7; }
"""
LOAD = """
from torch.utils import cpp_extension
print(cpp_extension.load("plain", ["plain.cu"], is_python_module=False))
"""


@program(**PROVIDED)
def test_what_has_no_host_version_is_refused_with_its_line():
    sources = {
        "inline PTX": '\n__global__ void k(int* x) {\n asm("mov.u32 %0, %%laneid;" : "=r"(*x)); }',
        "tensor cores": "#include <mma.h>\n__global__ void k() {\n nvcuda::wmma::mma_sync(); }",
        "textures": "\n__global__ void k(float* x) {\n *x = tex2D<float>(0, 0, 0); }",
        "NVIDIA's libraries": "#include <cublas_v2.h>\n\nvoid f() { cublasHandle_t handle; }",
        "cutlass/cutlass.h": "\n\n#include <cutlass/cutlass.h>\n",
        "inside a kernel": "__global__ void a() {}\n__global__ void b() {\n a<<<1, 1>>>(); }",
        "whole grid": "#include <cooperative_groups.h>\n__global__ void k() {\n"
        " cooperative_groups::this_grid().sync(); }",
        "undeclared": "__global__ void k(int) {}\nvoid f() { k<<<1,\n1>>>(undeclared); }",
    }
    for cause, text in sources.items():
        Path("bad.cu").write_text(text)
        with pytest.raises(RuntimeError, match=rf"bad\.cu:3:.*{cause}"):
            cpp_extension.load("bad", ["bad.cu"])
        assert Path("bad.cu").read_text() == text


@program(**PROVIDED)
def test_builds_follow_the_content_of_sources_and_headers():
    folder = Path("größe und mehr")
    folder.mkdir()
    # As Windows saves it: a byte order mark, CRLF, and a comment in another encoding.
    source = (
        b'\xef\xbb\xbf#include "value.h"\r\n// \xb5\r\n'
        b"inline int& value() { static int own = VALUE; return own; }\r\n"
        b'extern "C" int answer() { return value()++; }\r\n'
    )
    (folder / "k.cu").write_bytes(source)

    def load(value):
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        os.utime(folder / "value.h", (0, 0))
        return cpp_extension.load("cached", [folder / "k.cu"], is_python_module=False)

    first = load(1)
    built_at = os.stat(first).st_mtime_ns
    assert load(1) == first and os.stat(first).st_mtime_ns == built_at
    assert [ctypes.CDLL(path).answer() for path in (first, load(2))] == [1, 2]
    assert sorted(os.listdir(folder)) == ["k.cu", "value.h"]


@program(**PROVIDED)
def test_flags_and_the_search_for_headers_are_nvccs():
    folder = Path('a "quoted" \\ name')
    for name in ("first", "second"):
        (folder / name).mkdir(parents=True)
    (folder / "second/value.h").write_text("#define VALUE 1\n")
    (folder / "k.cu").write_text(
        '#include "value.h"\nextern "C" int answer() { return VALUE + Q + W + MORE + PAIR; }\n'
    )
    os.environ["NVCC_APPEND_FLAGS"] = "-DMORE=1000"

    def answer():
        path = cpp_extension.load(
            "flags",
            [folder / "k.cu"],
            extra_cflags=["-fdiagnostics-color=always"],
            extra_cuda_cflags=["-DQ=10,W=100", r"'-DPAIR=(1\,0)'"],
            extra_include_paths=[folder / "first", folder / "second"],
            is_python_module=False,
        )
        return ctypes.CDLL(path).answer()

    assert answer() == 1111
    (folder / "first/value.h").write_text("#define VALUE 2\n")
    assert answer() == 1112


@program(**PROVIDED)
def test_a_full_cache_is_named():
    import resource

    Path("full.cu").write_text("__global__ void k() {}")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for room in (0, 10_000):  # for none of our own files, and then for none of the compiler's
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        with pytest.raises(RuntimeError, match="set CUDASHIM_CACHE_DIR"):
            cpp_extension.load("full", ["full.cu"])


def test_ranks_share_one_build_and_an_interrupted_one_leaves_nothing(tmp_path):
    (tmp_path / "plain.cu").write_text(PLAIN)
    (tmp_path / "load.py").write_text(LOAD)
    os.mkfifo(tmp_path / "never.h")  # a compiler that opens this waits for good
    command = [sys.executable, "-m", "cudashim.run", "--backend", "cpu", "--provide", "nvcc"]
    options = {"env": environment(), "cwd": tmp_path, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    (tmp_path / "plain.cu").write_text('#include "never.h"\n')
    stuck = subprocess.Popen([*command, "load.py"], **options)
    with open(tmp_path / "never.h", "wb", buffering=0) as header:  # returns once it is being read
        stuck.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in stuck.communicate(timeout=60)[1]
        with pytest.raises(BrokenPipeError):  # the compiler is gone
            for _ in range(100):
                header.write(b"\n")
                time.sleep(0.1)

    (tmp_path / "plain.cu").write_text(PLAIN)
    ranks = [subprocess.Popen([*command, "load.py"], **options) for _ in range(2)]
    (first, said), (second, also_said) = (rank.communicate(timeout=280) for rank in ranks)
    assert first == second and first.endswith(".so\n"), said + also_said
    assert (said + also_said).count("compiling plain.cu (1 of 1)") == 1


def test_setup_py_builds_a_module_that_reports_its_kernels(tmp_path):
    """The sources are the shared extension's, so its objects come from the cache."""
    (tmp_path / "setup.py").write_text(f"""
import runpy, subprocess
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

assert "release 12." in subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
sources = runpy.run_path({str(PROVIDED["SAMPLE"])!r})["SOURCES"]
extension = CUDAExtension("built", sources, extra_compile_args={{"nvcc": ["-DFROM_FLAGS=100"]}})
setup(name="built", ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
""")
    runner = ("-m", "cudashim.run", "--backend", "cpu", "--provide", "nvcc")
    python(*runner, "setup.py", "build_ext", "--inplace", cwd=tmp_path)
    use = """
        import torch, built
        x = torch.ones(2, device="cuda")
        assert built.add_into(x, built.add_into(x, x)).tolist() == [4, 4]
    """
    done = run(use, "--provide", "nvcc", "--report-file", "report.json", cwd=tmp_path)
    rows = json.loads((tmp_path / "report.json").read_text())["calls"]
    row = next(row for row in rows if row["call"] == "CUDA kernel add_kernel")
    assert row["count"] == 2 and row["seconds"] > 0 and done.stderr.count("far slower") == 1

    (tmp_path / "use.py").write_text(f"import sys; sys.path[0] = '.'\nif True:{use}")
    assert "--provide nvcc" in run_forked(tmp_path / "use.py", "cpu", tmp_path).stderr


def test_nothing_is_built_without_the_flag(tmp_path):
    (tmp_path / "plain.cu").write_text(PLAIN)
    (tmp_path / "load.py").write_text(LOAD)
    done = run_forked(tmp_path / "load.py", "sim", tmp_path)
    assert "pass --provide nvcc" in done.stderr and "compiling" not in done.stderr, done.stderr


def test_the_scanner_is_told_the_lines():
    text = (
        '// cub::Sort\n#include <cub/cub.cuh>\nasm("");\n/* */ asm volatile(\n"bar;");\ncub::Sum s;'
    )
    assert unavailable_in(text) == [(4, "inline PTX"), (6, "cub (NVIDIA's libraries)")]
