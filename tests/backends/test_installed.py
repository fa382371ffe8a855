"""Facts that are learnt from files, before any runtime starts."""

import importlib
import sys

import pytest
from harness import environment, python

from cudashim._backends import cuda, discovery, installed


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of packages that comes before the real ones."""
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    installed.is_older.cache_clear()
    installed.has_vendors_triton.cache_clear()


@pytest.mark.parametrize(
    ("backend", "library", "release", "is_native"),
    [
        ("xpu", "transformers", "4.40.2", False),
        ("xpu", "transformers", "4.46.3", True),
        ("musa", "transformers", "4.44.2", False),
        ("hpu", "transformers", "4.46.3", False),
        ("hpu", "transformers", "4.50.0.dev0", True),
        ("hpu", "accelerate", "1.4.0", False),
        ("npu", "transformers", "4.40.2", True),
    ],
)
def test_a_library_too_old_to_know_a_device_is_shown_cuda(
    site, backend, library, release, is_native
):
    (site / f"{library}-{release}.dist-info").mkdir()
    (site / f"{library}-{release}.dist-info/METADATA").write_text(
        f"Name: {library}\nVersion: {release}\n"
    )
    assert discovery.known[backend]().is_known_to(f"{library}.utils") is is_native


@pytest.mark.parametrize(("backends", "expected"), [("amd nvidia", False), ("ascend", True)])
def test_stock_triton_is_not_a_vendors(site, monkeypatch, backends, expected):
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    for name in backends.split():
        (site / "triton/backends" / name).mkdir(parents=True)
    (site / "triton/__init__.py").touch()
    importlib.invalidate_caches()
    assert installed.has_vendors_triton() is expected


def test_a_gpu_is_found_in_a_container_under_wsl(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "_ROOT", str(tmp_path))
    monkeypatch.setattr(cuda, "built_for", lambda: "cuda")
    assert not cuda.gpu_present()
    (tmp_path / "usr/lib/wsl/drivers/nv_dispi.inf_amd64_1").mkdir(parents=True)
    (tmp_path / "usr/lib/wsl/drivers/nv_dispi.inf_amd64_1/libcuda.so.1.1").touch()
    assert cuda.gpu_present()


def test_the_build_is_known_without_importing_torch(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "torch/version.py").write_text("cuda = '13.0'\nhip = None\n")
    program = "from cudashim._backends import cuda; print(cuda.built_for())"
    assert python("-c", program, env=environment(PYTHONPATH=tmp_path)).stdout == "cuda\n"


def test_cambricons_own_shim_is_noticed(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_mlu.utils.gpu_migration", sys)
    assert "torch_mlu.utils.gpu_migration" in discovery.rival_shims()


def test_doctor_outlives_a_plugin_that_aborts(tmp_path):
    (tmp_path / "torch_mlu.py").write_text(
        "import os, resource\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "os.write(2, b'  what():  two accelerators\\n'); os.abort()"
    )
    done = python("-m", "cudashim", "doctor", env=environment(PYTHONPATH=tmp_path), check=False)
    problem = " ".join(done.stdout.partition("Problem")[2].split())
    assert done.returncode == 1 and "two accelerators" in problem and "Abort" in problem
