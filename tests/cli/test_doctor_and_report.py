import json
import subprocess
import sys

import pytest
from harness import environment, python, run

PROGRAM = """\
import os, torch, torch.multiprocessing as mp
def work():
    for _ in range(3):
        torch.zeros(1, device="cuda")
    torch.cuda.get_device_capability()
if __name__ == "__main__":
    child = mp.get_context("fork").Process(target=work)
    child.start(); child.join()
    work()
    for _ in range(2):
        torch.cuda.set_rng_state(torch.ones(24, dtype=torch.uint8))  # another device's
    {ending}
"""


@pytest.mark.parametrize("ending", ["pass", "1 / 0", "os.chdir('/'); os.kill(os.getpid(), 9)"])
def test_the_report_covers_children_and_survives_a_crash(tmp_path, ending):
    flags = ["--report", "--report-file", "report.json"]
    done = run(
        PROGRAM.format(ending=ending),
        *flags,
        backend="cpu",
        cwd=tmp_path,
        check=False,
        TMPDIR=tmp_path,
    )
    report = json.loads((tmp_path / "report.json").read_text())
    rows = [
        (row["call"], row["fidelity"], row["first_use"].rpartition("/")[2])
        for row in report["calls"]
    ]
    assert (report["version"], report["backend"], report["processes"], report["complete"]) == (
        1,
        "cpu",
        2,
        "kill" not in ending,
    )
    assert rows == [
        ("torch.cuda.set_rng_state", "degraded", "program.py:11"),
        ("torch.cuda.get_device_capability", "nominal", "program.py:5"),
        ("torch.zeros", "direct", "program.py:4"),
        ("torch.cuda.set_rng_state", "direct", "program.py:11"),
    ]
    assert done.stdout == "" and done.stderr.count("program.py:11: CudaShimWarning") == 1
    if "kill" not in ending:
        assert [row["count"] for row in report["calls"]] == [2, 2, 6, 2]
        assert max(map(len, done.stderr[done.stderr.index("cudashim report") :].splitlines())) <= 80


def test_without_a_report_only_differences_are_kept_and_strict_stops_at_them():
    source = PROGRAM.format(
        ending="import cudashim; r = cudashim.report(); print(r['complete'], len(r['calls']))"
    )
    assert run(source, backend="cpu").stdout == "False 1\n"
    done = run(source, "--strict", "--quiet", backend="cpu", check=False)
    assert (
        done.stderr.startswith("Traceback")
        and "set_rng_state differs from CUDA on cpu" in done.stderr
    )


def test_doctor_ends_quietly_when_its_reader_leaves():
    command = ["sh", "-c", '"$0" -m cudashim doctor | head -1', sys.executable]
    done = subprocess.run(command, env=environment("cpu"), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Versions\n", "")


def test_doctor_explains_and_tests():
    env = environment("npu", CUDA_VISIBLE_DEVICES=1, TORCH_TRANSFER_TO_NPU=1)
    output = python("-m", "cudashim", "doctor", env=env).stdout
    for text in (
        "npu, automatically",
        "torch_mlu is not installed",
        "Simulated device 1",
        "TORCH_TRANSFER_TO_NPU",
    ):
        assert text in output
    assert "ASCEND_RT_VISIBLE_DEVICES=1 (by cudashim)" in output and "float64       no" in output
    assert (
        output.count(" ok, ") == 4
        and "ran on npu:0" in output
        and max(map(len, output.splitlines())) <= 80
    )


def test_doctor_fails_with_the_cause():
    done = python("-m", "cudashim", "doctor", "--backend", "musa", check=False)
    assert (
        done.returncode == 1
        and "torch_musa" in done.stdout.partition("Problem")[2]
        and "Traceback" not in done.stderr
    )


def test_the_pytest_plugin_is_inert_unless_asked_for(tmp_path):
    (tmp_path / "conftest.py").write_text("from torch.cuda import is_available\n")
    (tmp_path / "test_gpu.py").write_text(
        "import pytest, torch\nfrom conftest import is_available\n"
        "@pytest.mark.skipif(not is_available(), reason='no GPU')\n"
        "def test_gpu():\n    assert (torch.ones(1).cuda() * 2).is_cuda and torch.sim.kernel_count()\n"
    )
    options = {"cwd": tmp_path, "env": environment(CUDASHIM_BACKEND="sim")}
    assert "1 skipped" in python("-m", "pytest", **options).stdout
    assert "1 passed" in python("-m", "pytest", "-p", "cudashim", **options).stdout


def test_the_notebook_extension_in_a_real_kernel(tmp_path):
    manager = pytest.importorskip("jupyter_client").KernelManager(
        transport="ipc", ip=str(tmp_path / "kernel")
    )
    manager.start_kernel(env=environment(CUDASHIM_BACKEND="sim", IPYTHONDIR=tmp_path))
    client, messages = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(60)
        for cell in (
            "import torch",
            "%load_ext cudashim",
            "x = torch.ones(1).cuda() * 2",
            "print(x, torch.sim.kernel_count())",
        ):
            assert (
                client.execute_interactive(cell, output_hook=messages.append, timeout=120)[
                    "content"
                ]["status"]
                == "ok"
            )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "tensor([2.], device='cuda:0') 1" in "".join(
        message["content"].get("text", "") for message in messages
    )
