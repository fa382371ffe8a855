import shutil
import subprocess
import venv
from pathlib import Path

import pytest
import torch
from harness import ROOT, environment, free_port, python, results, run

CHILDREN = """
import subprocess, sys
import torch, torch.multiprocessing as mp

def describe():
    import cudashim
    x = torch.ones(1).cuda(2) * 2
    return f"{cudashim.real_device(x)} {torch.cuda.get_device_capability()} {torch.sim.kernel_count(2) > 0}"

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 1
    def __getitem__(self, index):
        return describe()

if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(print(describe()))
    for method in ("fork", "spawn", "forkserver"):
        with mp.get_context(method).Pool(1) as pool:
            print(pool.apply(describe), flush=True)
    print(*next(iter(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="spawn"))), flush=True)
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""


def test_every_kind_of_child_gets_the_same_settings():
    done = run(CHILDREN, "--devices", "3", "--capability", "8.6")
    assert done.stdout.splitlines() == ["sim:2 (8, 6) True"] * 5
    assert done.stderr.count("running CUDA code") == 1


RANKS = """
import os, torch, torch.distributed as dist, cudashim
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
x = torch.ones(1).cuda()
dist.all_reduce(x)
os.write(1, f"result: {cudashim.real_device(x)} {x.item()}\\n".encode())
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    "command",
    [
        "cudashim.run --report --backend sim -m torch.distributed.run {} --nproc_per_node=gpu",
        "cudashim.run --report --backend sim -m torch.distributed.launch {} --nproc_per_node=2",
        "torch.distributed.run {} --nproc_per_node=2 -m cudashim.run --report --backend sim",
        "torch.distributed.run {} --nproc_per_node=2 -m cudashim.run --report --devices 2",
        "cudashim.run --report --devices 2 -m torch.distributed.run {} --nproc_per_node=2",
    ],
)
def test_launchers_give_one_notice_and_one_report(command, tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    rendezvous = f"--master_addr=127.0.0.1 --master_port={free_port()}"
    (tmp_path / "tmp").mkdir()
    done = python(
        "-m",
        *command.format(rendezvous).split(),
        "ranks.py",
        cwd=tmp_path,
        env=environment(TMPDIR=tmp_path / "tmp"),
    )
    assert results(done) == ["sim:0 2.0", "sim:1 2.0"]
    assert done.stderr.count("running CUDA code") == done.stderr.count("cudashim report") == 1, (
        done.stderr
    )
    row = next(
        line for line in done.stderr.splitlines() if line.startswith("torch.cuda.set_device")
    )
    assert row.split()[1] == "2" and not list((tmp_path / "tmp").glob("cudashim-*"))


def environment_beside_torch(folder):
    """A new environment that sees our dependencies, but not this one's installation of cudashim."""
    venv.create(folder, symlinks=True)
    site = next(Path(folder).glob("lib/*/site-packages"))
    (site / "dependencies.pth").write_text(str(Path(torch.__file__).parent.parent))
    return Path(folder, "bin/python")


CHILD = "import subprocess, sys; subprocess.run([sys.executable, sys.argv[1], '--epochs=2', '--workers=1'], check=True)"


def check_the_example_trains_in_a_child(command, env, tmp_path):
    example = shutil.copy(ROOT / "examples/train.py", tmp_path)
    arguments = [*command, "--report", "--backend", "sim", "-c", CHILD, example]
    done = subprocess.run(
        arguments, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    first, second = (
        float(line.split()[3]) for line in done.stdout.splitlines() if line.startswith("epoch")
    )
    assert second < first / 2 and "torch.float16" in done.stdout
    assert int(done.stderr.split(" kernels")[0].split()[-1].replace(",", "")) > 1000
    return done


def test_a_built_wheel_works_outside_the_checkout(tmp_path):
    interpreter = environment_beside_torch(tmp_path / "env")
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    wheel = next(tmp_path.glob("*.whl"))
    python(
        "-m",
        "pip",
        "--python",
        interpreter,
        "install",
        "--no-deps",
        "--no-index",
        "--ignore-installed",
        wheel,
    )
    command = interpreter.with_name("cudashim")
    check_the_example_trains_in_a_child([command, "run"], environment(), tmp_path)
    options = {"cwd": tmp_path, "env": environment(), "text": True}
    assert "through cudashim.pth" in subprocess.check_output([command, "doctor"], **options)
    assert "cpu: runs\n" in subprocess.check_output([command, "scan", "train.py"], **options)
    unused = subprocess.check_output(
        [interpreter, "-c", "import sys; print('cudashim' in sys.modules)"], **options
    )
    assert unused == "False\n"


def test_a_bare_checkout_reaches_children_and_keeps_sitecustomize(tmp_path):
    interpreter = environment_beside_torch(tmp_path / "env")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/sitecustomize.py").write_text("print('customized')")
    env = environment(PYTHONPATH=f"{ROOT}:{tmp_path / 'mine'}")
    done = check_the_example_trains_in_a_child([interpreter, "-m", "cudashim.run"], env, tmp_path)
    assert done.stdout.count("customized") == 2


def test_a_child_with_a_bad_setting_stops():
    code = "import os, subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', 'print(1)'], env={**os.environ, 'CUDASHIM_DEVICES': 'x'}))"
    done = run(code, check=False)
    assert (done.returncode, done.stdout) == (2, "") and "CUDASHIM_DEVICES is 'x'" in done.stderr
