import pytest
from harness import environment, run

WHERE = """
import cudashim, torch
x = torch.ones(1).cuda() * 2
print(cudashim.active_backend().name, cudashim.real_device(x))
"""
PLUGIN = """
from cudashim import _device
_device.load("acme", read_visible=lambda n: [int(__import__("os").environ.get("ACME_CARDS", 0))])
"""


@pytest.mark.parametrize(
    ("plugin", "variables", "expected"),
    [
        (None, {}, "cpu sim:0"),
        ("mlu", {}, "mlu mlu:0"),
        ("mlu", {"CUDASHIM_BACKEND": "cpu"}, "cpu sim:0"),
        ("npu", {}, "npu npu:0"),
        ("npu", {"CUDASHIM_BACKEND": "cpu"}, "cpu sim:0"),
        ("npu", {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, "npu npu:0"),
    ],
)
def test_the_automatic_choice(plugin, variables, expected):
    path = environment(plugin).get("PYTHONPATH", "")
    assert run(WHERE, backend=None, PYTHONPATH=path, **variables).stdout == f"{expected}\n"


def test_an_unknown_plugin_that_loads_late_needs_no_code(tmp_path):
    (tmp_path / "acme_plugin.py").write_text(PLUGIN)
    code = f"""
import torch
torch.manual_seed(11)
import acme_plugin
{WHERE}
import torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(x)
print(x.device, torch.cuda.initial_seed(), dist.get_backend(), sorted(cudashim.active_backend().capabilities))
"""
    capabilities = ["autocast", "events", "float64", "pinned_memory", "streams"]
    lines = run(code, backend=None, cwd=tmp_path).stdout.splitlines()
    ours = [
        line for line in lines if not line.startswith("[Gloo]")
    ]  # torch 2.9's gloo writes to stdout
    assert ours == ["acme acme:0", f"cuda:0 11 nccl {capabilities}"]


def test_a_plugin_is_found_by_its_devices_name(tmp_path):
    (tmp_path / "torch_acme.py").write_text(PLUGIN)
    assert run(WHERE, backend="acme", cwd=tmp_path).stdout == "acme acme:0\n"


def test_an_entry_point_registers_a_backend(tmp_path):
    (tmp_path / "acme_plugin.py").write_text(PLUGIN)
    (tmp_path / "acme_shim.py").write_text(
        "import cudashim\ndef register():\n"
        "    cudashim.register_backend('card', device_type='acme', plugin='acme_plugin', visible_devices_variable='ACME_CARDS')\n"
    )
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        "[cudashim.backends]\na = acme_shim:register\nb = gone:x\n"
    )
    done = run(
        WHERE + "print(torch.acme.physical_id(0))",
        backend=None,
        cwd=tmp_path,
        CUDA_VISIBLE_DEVICES=1,
    )
    assert (
        done.stdout == "card acme:0\n1\n" and "entry point b failed and was skipped" in done.stderr
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise OSError('libcnrt.so is missing')", "libcnrt.so is missing"),
        ("", "did not register torch.mlu"),
        (
            "from cudashim import _device; _device.load('mlu', read_visible=lambda n: [])",
            "found no device",
        ),
    ],
)
def test_an_unusable_plugin_is_an_error_at_first_use_and_never_the_cpu(tmp_path, source, cause):
    (tmp_path / "torch_mlu.py").write_text(source)
    done = run(
        "import torch; print(torch.ones(1).item()); torch.cuda.is_available()",
        backend=None,
        cwd=tmp_path,
        check=False,
    )
    last = done.stderr.splitlines()[-1]
    assert done.stdout == "1.0\n" and cause in last and "--backend cpu" in last


def test_a_backend_that_this_machine_lacks_says_so():
    done = run("import torch; torch.ones(1).cuda()", "--backend", "npu", backend=None, check=False)
    assert "No module named 'torch_npu'" in done.stderr.splitlines()[-1]


def test_a_vendors_own_shim_is_pointed_out():
    assert (
        "another CUDA shim is on (TORCH_TRANSFER_TO_NPU)"
        in run(WHERE, backend="npu", TORCH_TRANSFER_TO_NPU=1).stderr
    )
