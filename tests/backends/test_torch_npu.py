"""The real torch-npu wheel over the mock runtime: the quick part of its column of the matrix."""

import subprocess

import pytest
from harness import environment, judge_case, python, run_forked

from compat_matrix.cann import build
from compat_matrix.suites import SUITES

pytestmark = [
    pytest.mark.xdist_group("torch-npu"),
    pytest.mark.skipif(build.obstacle() is not None, reason=str(build.obstacle())),
]
# The rest of these suites start more interpreters, and are left to the full run.
SLOW = """child_interpreter compile_default_backend compile_fullgraph spawned_worker two_gpu_ddp
    two_gpu_visible_devices""".split()
QUICK = [
    case
    for name in ("core", "ascend", "devices")
    for case in SUITES[name].cases()
    if case.stem not in SLOW
]
SELECTING_LATE = """
import os, torch
model = torch.nn.Linear(2, 2).to("cpu")
decorator = torch.autocast("cuda", dtype=torch.bfloat16)
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
assert decorator(model.cuda())(torch.ones(2, device="cuda")).dtype is torch.bfloat16
"""


@pytest.fixture(scope="module")
def wheel():
    return {**build.variables(), "MOCK_TRACE": "1"}


def run_source(source, folder, wheel):
    (folder / "program.py").write_text(source)
    return run_forked(folder / "program.py", "npu", folder, **wheel)


def cards_used(done: subprocess.CompletedProcess):
    lines = done.stderr.splitlines()
    return {line.split()[-1] for line in lines if "aclrtSetDevice physical" in line}


@pytest.mark.parametrize("case", QUICK, ids=lambda case: case.stem)
def test_case(case, wheel, tmp_path):
    done = run_forked(case, "npu", tmp_path, **wheel)
    judge_case(done, case.stem, "npu", wheel=True)
    if case.stem.startswith("visible_devices_after"):
        assert cards_used(done) == {"1"}


def test_a_late_selection_reaches_the_physical_card(wheel, tmp_path):
    done = run_source(SELECTING_LATE, tmp_path, wheel)
    assert done.returncode == 0 and cards_used(done) == {"1"}, done.stderr


def test_the_vendors_scaler_takes_a_state_saved_on_cuda(wheel, tmp_path):
    source = """
import torch
saved = torch.amp.GradScaler("cuda", init_scale=4.0).state_dict()
scaler = torch.npu.amp.GradScaler()
scaler.load_state_dict(saved)
print(scaler.get_scale())
"""
    assert run_source(source, tmp_path, wheel).stdout == "4.0\n"


def test_the_mock_fails_loudly_where_it_has_no_answer(wheel, tmp_path):
    source = "import ctypes; ctypes.CDLL('libascendcl.so').rtKernelLaunch()"
    done = run_source(source, tmp_path, wheel)
    assert done.returncode != 0 and "MOCK LIMIT" in done.stderr


def test_without_the_runtime_doctor_names_the_library_and_cpu_still_runs(wheel):
    env = environment(PYTHONPATH=wheel["PYTHONPATH"], LD_LIBRARY_PATH="")
    done = python("-m", "cudashim", "doctor", env=env, check=False)
    problem = " ".join(done.stdout.partition("Problem")[2].split())
    assert done.returncode == 1 and "libhccl.so" in problem and "--backend cpu" in problem
    program = "import torch; print(torch.ones(2).cuda().sum().item())"
    done = python("-m", "cudashim.run", "--backend", "cpu", "-c", program, env=env)
    assert done.stdout == "2.0\n"


SPARSE_PRODUCTS = """
import pytest, torch
torch.manual_seed(0)
matrix, dense = torch.randn(5, 4) * (torch.rand(5, 4) < 0.5), torch.randn(4, 3)
twice = torch.sparse_coo_tensor([[0, 0, 4], [1, 1, 3]], [1.0, 2.0, 3.0], (5, 4))

def products(sparse, dense):
    dense = dense.clone().requires_grad_()
    added = dense.new_ones(3)
    results = [sparse @ dense, torch.addmm(added, sparse, dense, beta=2, alpha=3)]
    results += [torch.sparse.mm(sparse, dense), sparse @ dense[:, 0], dense.new_ones(2, 5) @ sparse]
    results += torch.autograd.grad(results[2].square().sum(), dense)
    results.append(torch.addmm(added * torch.nan, sparse, dense.detach(), beta=0))
    if sparse.is_sparse:
        results.append(torch.sparse.mm(sparse, sparse.t()).to_dense())
    assert all(result.device == dense.device for result in results)
    return results

for sparse in matrix.to_sparse(), matrix.to_sparse_csr(), twice:
    got = products(sparse.cuda(), dense.cuda())
    torch.testing.assert_close(got, products(sparse, dense), check_device=False)
    for misfit in dense.T.cuda(), dense, dense[:, 0]:
        with pytest.raises(RuntimeError):
            sparse.cuda() @ misfit
"""


def test_sparse_products_that_the_vendor_lacks_match_the_hosts(wheel, tmp_path):
    done = run_source(SPARSE_PRODUCTS, tmp_path, wheel)
    assert done.returncode == 0, done.stderr


RESIZING = """
import cudashim, torch
x = torch.ones(1, 1, 2, 2, device="cuda").half()
with torch.autocast("cuda"):
    assert torch.nn.functional.interpolate(x, scale_factor=2).dtype is torch.float32
    with cudashim.native():
        assert torch.nn.functional.interpolate(x, scale_factor=2).dtype is torch.float16
"""


def test_autocast_widens_what_the_vendors_list_leaves_out(wheel, tmp_path):
    done = run_source(RESIZING, tmp_path, wheel)
    assert done.returncode == 0, done.stderr
