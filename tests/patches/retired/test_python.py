"""What Python and the launcher have changed, and the advice on refused checkpoints."""

import collections
import fractions
import inspect
import sys
import time

import pytest
from harness import environment, free_port, program, python, results, run

from cudashim._patches.retired.syntax import mended


@program("cpu")
def test_the_standard_librarys_old_names():
    from collections import MutableMapping  # noqa: UP035

    assert isinstance({}, MutableMapping) and not hasattr(collections, "Buffer")
    assert (fractions.gcd(-4, 6), fractions.gcd(4, -6), fractions.gcd(1.5, 1.0)) == (2, -2, 0.5)
    spec = inspect.getargspec(lambda a, b=1, *rest, **more: 0)
    assert spec == inspect.ArgSpec(["a", "b"], "rest", "more", (1,)) and spec.keywords == "more"
    assert 0 < time.clock() <= time.process_time()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x.cuda(0, async = True)  # async=True", "x.cuda(0, non_blocking = True)  # async=True"),
        ("é = f('async=1',\n  async=a)", "é = f('async=1',\n  non_blocking=a)"),
        ("def f(async=0): g(async=async)", "def f(non_blocking=0): g(non_blocking=non_blocking)"),
        ("async def f():\n  async with a: g(async=1)", "async def f():\n  async with a: g(non_blocking=1)"),
        ("async = 1\nnon_blocking = 2\nprint(async)", None),
        ("print 'no'", None),
        ("f(async=", None),
    ],
)  # fmt: skip
def test_only_names_are_mended(source, expected):
    assert mended(source) == expected


UPLOAD = "# café\ndef upload(x):\n    return x.cuda(async=True)\n"


def test_async_however_the_file_was_saved_leaves_nothing_behind(tmp_path):
    saved = {
        "windows.py": UPLOAD.replace("\n", "\r\n").encode("utf-8-sig"),
        "latin.py": f"# coding: latin-1\n{UPLOAD}".encode("latin-1"),
    }
    for name, content in saved.items():
        (tmp_path / name).write_bytes(content)
    source = """
        import windows, latin, torch
        x = torch.ones(1)
        assert windows.upload(x).is_cuda and latin.upload(x).is_cuda and x.cuda(async=True).is_cuda
    """
    run(source, backend="cpu", cwd=tmp_path, PYTHONDONTWRITEBYTECODE="")
    assert {name: (tmp_path / name).read_bytes() for name in saved} == saved
    assert not list(tmp_path.rglob("*.pyc"))
    assert "SyntaxError" in python("-c", "import latin", cwd=tmp_path, check=False).stderr
    assert "SyntaxError" in run(source, "--retired=0", cwd=tmp_path, check=False).stderr


def test_async_in_the_main_script_of_a_child(tmp_path):
    (tmp_path / "child.py").write_text(
        "import multiprocessing, sys\n"
        "def work(): print('result:', dict(async=__name__), flush=True)\n"
        "if __name__ == '__main__':\n"
        "    work()\n"
        "    worker = multiprocessing.get_context('spawn').Process(target=work)\n"
        "    worker.start(), worker.join(), eval(sys.argv[1])\n"
    )
    command = ["-m", "cudashim", "exec", "--backend", "cpu", sys.executable, "child.py"]
    for ending, status in [("0", 0), ("sys.exit(3)", 3), ("1 / 0", 1)]:
        done = python(*command, ending, cwd=tmp_path, check=False)
        assert done.returncode == status and "SyntaxError" not in done.stderr, done.stderr
        assert results(done) == [f"{{'non_blocking': '__{n}__'}}" for n in ("main", "mp_main")]
    assert "ZeroDivisionError" in done.stderr and "syntax.py" not in done.stderr


PARSERS = """
import argparse, os
def rank(*names, **options):
    parser = argparse.ArgumentParser()
    parser.add_argument(*names, type=int, default=-1, **options)
    return parser.parse_known_args()[0].local_rank
old, new = "--local" + "_rank", "--local" + "-rank"
os.write(1, f"result: {rank(old)} {rank(old, required=True)} {rank(new)} {rank(new, old)}\\n".encode())
"""
OPTPARSE = """
import optparse, os
parser = optparse.OptionParser()
parser.add_option("--local_rank", type=int)
os.write(1, f"result: {parser.parse_args()[0].local_rank}\\n".encode())
"""


@pytest.mark.parametrize(
    ("script", "expected"), [(PARSERS, ["0 0 0 0", "1 1 1 1"]), (OPTPARSE, ["0", "1"])], ids=["argparse", "optparse"]
)  # fmt: skip
def test_the_launcher_serves_scripts_of_either_kind(tmp_path, script, expected):
    (tmp_path / "train.py").write_text(script)
    launch = ["-m", "torch.distributed.launch", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    runner = ["-m", "cudashim.run", "--backend", "cpu"]
    done = python(*runner, *launch, f"--master_port={free_port()}", "train.py", cwd=tmp_path)
    assert results(done) == expected


RESUME = """
import argparse, subprocess, sys, torch
if sys.argv[1:] == ["parent"]:
    sys.exit(subprocess.run([sys.executable, __file__]).returncode)
torch.save({"args": argparse.Namespace()}, "last.pt")
torch.load("last.pt")
"""


def test_a_refused_checkpoint_stays_refused_and_the_last_line_says_what_to_do(tmp_path):
    (tmp_path / "resume.py").write_text(RESUME)
    command = ["-m", "cudashim.run", "--backend", "cpu", "--report", "resume.py"]
    for arguments in ([], ["parent"]):
        done = python(*command, *arguments, cwd=tmp_path, check=False)
        last = done.stderr.splitlines()[-1]
        assert done.returncode == 1 and "Weights only load failed" in done.stderr
        assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1" in last and "run code" in last
        assert done.stderr.count(last) == 1
    done = python(*command, cwd=tmp_path, env=environment(TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1))
    assert "refused" not in done.stderr
