"""pynvml and nvidia-smi on the simulated device."""

import subprocess
import sys

import pytest
from harness import program, python, run

EXEC = ["-m", "cudashim", "exec", "--backend", "sim", "--provide", "nvidia-smi"]
FLAGS = ("--provide", "all")


def test_nvml_ignores_the_mask_and_leaves_the_choice_of_device_open():
    source = """
        import os, torch, pynvml
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
        assert len(handles) == 3
        os.environ["CUDA_VISIBLE_DEVICES"] = "2"
        block = torch.ones(1 << 20, device="cuda")
        assert torch.cuda.device_count() == 1
        assert torch.cuda.get_device_name() == pynvml.nvmlDeviceGetName(handles[2])
        assert pynvml.nvmlDeviceGetMemoryInfo(handles[2]).used == 4 << 20
        assert pynvml.nvmlDeviceGetMemoryInfo(handles[0]).free == 1 << 30
    """
    flags = ("--provide", "pynvml", "--devices", "3", "--device-memory", "1GiB", "--strict")
    assert "Warning" not in run(source, *flags, CUDA_VISIBLE_DEVICES=0).stderr


@program("sim", flags=FLAGS)
def test_only_the_backend_s_own_figures_are_given():
    import pickle
    import time

    import pynvml
    import torch

    with pytest.raises(pynvml.NVMLError_Uninitialized):
        pynvml.nvmlDeviceGetCount()
    torch.ones(1).cuda()
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(1)
    assert pynvml.nvmlDeviceGetHandleByUUID(pynvml.nvmlDeviceGetUUID(handle).encode()) is handle
    assert pynvml.nvmlDeviceGetUUID(handle) == f"GPU-{torch.cuda.get_device_properties(1).uuid}"
    assert pynvml.nvmlDeviceGetCudaComputeCapability(handle) == torch.cuda.get_device_capability(1)
    end = time.monotonic() + 0.3
    while time.monotonic() < end:  # work on the host device is the host's load
        pynvml.nvmlDeviceGetUtilizationRates(handle)
    while time.monotonic() < end + 0.3:
        pass
    assert 0 < pynvml.nvmlDeviceGetUtilizationRates(handle).gpu <= 100
    with pytest.raises(pynvml.NVMLError_ArgumentVersionMismatch):
        pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU, version=2)
    assert pynvml.NVML_ERROR_RESET_TYPE_NOT_SUPPORTED == 30
    for figure in ("PowerUsage", "FanSpeed", "ComputeRunningProcesses"):
        with pytest.raises(pynvml.NVMLError_NotSupported, match="Not Supported") as caught:
            getattr(pynvml, f"nvmlDeviceGet{figure}")(handle)
    assert pickle.loads(pickle.dumps(caught.value)).value == pynvml.NVML_ERROR_NOT_SUPPORTED == 3
    assert not hasattr(pynvml, "nvmlNoSuchThing")

    torch.sim.utilization = lambda device: 40 + device  # a sensor, as torch.npu has
    rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
    assert rates.gpu == 41
    with pytest.raises(pynvml.NVMLError_NotSupported):
        print(rates.memory)
    pynvml.nvmlShutdown()
    with pytest.raises(pynvml.NVMLError_Uninitialized):
        pynvml.nvmlDeviceGetName(handle)

    import nvidia_smi  # nvidia-ml-py3's name, from when strings were bytes

    nvidia_smi.nvmlInit()
    name = nvidia_smi.nvmlDeviceGetName(nvidia_smi.nvmlDeviceGetHandleByIndex(0))
    assert name == torch.cuda.get_device_name(0).encode()


@program("cpu", flags=FLAGS)
def test_on_the_cpu_an_allocation_stands_out_from_the_host_s_noise():
    import pynvml
    import torch

    torch.cuda.init()
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(1)
    before = pynvml.nvmlDeviceGetMemoryInfo(handle)
    held = torch.empty(1 << 20, dtype=torch.uint8, device="cuda:1"), torch.ones(1 << 23)
    assert before.free - pynvml.nvmlDeviceGetMemoryInfo(handle).free == held[0].nbytes


def test_ray_s_own_copy_of_pynvml_is_stood_in_for(tmp_path):
    copy = tmp_path / "ray/_private/thirdparty/pynvml/__init__.py"
    copy.parent.mkdir(parents=True)
    copy.write_text("raise OSError('libnvidia-ml.so.1')")
    source = (
        "import ray._private.thirdparty.pynvml as n; n.nvmlInit(); print(n.nvmlDeviceGetCount())"
    )
    assert run(source, "--provide", "pynvml", cwd=tmp_path).stdout == "2\n"


def test_nvidia_smi_as_scripts_use_it():
    script = """
        export CUDA_VISIBLE_DEVICES=1
        nvidia-smi -q -d Memory | grep -A4 GPU | grep Free | awk '{print $3}'
        nvidia-smi -i 2,0 --query-gpu=index,memory.free,temperature.gpu,power.limit --format=csv,nounits
    """
    done = python(*EXEC, "--devices", "3", "--device-memory", "1GiB", "sh", "-ec", script)
    assert done.stderr == "" and done.stdout.splitlines() == [
        *["1024"] * 3,
        "index, memory.free [MiB], temperature.gpu, power.limit [W]",
        "2, 1024, [N/A], [N/A]",
        "0, 1024, [N/A], [N/A]",
    ]


@program("sim", flags=FLAGS)
def test_the_table_and_an_absent_device():
    import contextlib
    import io

    import torch

    from cudashim._provided.nvidia_smi.program import main

    held = torch.ones(3 << 20, dtype=torch.uint8, device="cuda:1")
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main([])
    lines = out.getvalue().splitlines()[1:]
    assert len(set(map(len, lines))) == 1
    assert [line.split()[8] for line in lines if "MiB /" in line] == ["0MiB", "3MiB"]
    with pytest.raises(SystemExit, match="6"):
        main(["-L", "-i", str(held.device.index + 1)])


@pytest.mark.parametrize(
    "arguments, status",
    [
        ("--query-gpu=memory.fre --format=csv", 2),
        ("--query-gpu=name --format=json", 2),
        ("-pl 100", 2),
        ("--query-compute-apps=pid --format=csv", 3),
    ],
)
def test_nvidia_smi_refuses_with_its_own_statuses(arguments, status):
    done = python(*EXEC, "nvidia-smi", *arguments.split(), check=False)
    assert (done.returncode, done.stdout) == (status, "") and "nvidia-smi" in done.stderr


def test_a_real_nvidia_smi_that_works_is_used(tmp_path):
    real = tmp_path / "nvidia-smi"
    for status, expected in ((0, "real --help\n"), (9, "usage: nvidia-smi")):
        real.write_text(f'#!/bin/sh\necho real "$@"; exit {status}\n')
        real.chmod(0o755)
        script = f"PATH={tmp_path}:$PATH {sys.executable} {' '.join(EXEC)} nvidia-smi --help"
        assert subprocess.check_output(script, shell=True, text=True).startswith(expected)
