"""When a stand-in is there, and when it is not. pynvml serves, since it loads without torch."""

import json
import shlex
import subprocess
import sys

import pytest
from harness import environment, python, run

from cudashim._catalog import packages
from cudashim._core.errors import SettingError
from cudashim._lifecycle import options

SEEN = """
from importlib import metadata, util
def seen(module, distribution):
    try:
        version = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        version = None
    return util.find_spec(module) is not None, version
"""


def test_install_and_uninstall_without_torch():
    source = """
import os, subprocess, sys, shutil, cudashim
before = dict(os.environ), list(sys.meta_path), seen("apex", "apex")
cudashim.install("cpu")
assert seen("apex", "apex") == before[2] == (False, None)
cudashim.install("cpu", provide=["nvidia-ml-py==12.1", "apex", "nvidia-smi"])
assert seen("pynvml", "nvidia_ml_py") == (True, "12.1")
assert seen("xformers", "xformers") == seen("flash_attn_interface", "flash-attn") == (False, None)
assert metadata.packages_distributions()["pynvml"] == ["nvidia-ml-py"]
assert not list(metadata.distributions(path=["."]))
assert "_provided" in shutil.which("nvidia-smi")
from pynvml import *
assert nvmlInit.__module__ == "pynvml" and "torch" not in sys.modules
child = "import importlib.metadata as m, pynvml; assert m.version('pynvml') == '12.1'"
subprocess.run([sys.executable, "-c", child], check=True)
cudashim.uninstall()
assert (dict(os.environ), sys.meta_path, seen("apex", "apex")) == before
assert not [name for name in sys.modules if name.startswith("pynvml")]
"""
    run(SEEN + source, shim=False)


def test_after_torch_it_is_native_code_and_is_reported(tmp_path):
    source = """
        import torch, cudashim
        cudashim.install("sim", provide="pynvml==12.1", report_file="report.json")
        import pynvml
        x = torch.ones(1).cuda()
        assert x.is_cuda and not eval("x.is_cuda", vars(pynvml), {"x": x})
        from cudashim._provided import overview
        assert [status.name for status in overview() if status.provided] == ["pynvml"]
    """
    run(source, shim=False, cwd=tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    route = packages.STAND_INS["pynvml"].route
    assert report["provided"] == [{"name": "pynvml", "version": "12.1", "route": route}]


def test_on_nvidia_nothing_is_provided_or_advised():
    source = "import os; assert '_provided' not in os.environ['PATH']; print(seen('apex', 'apex')); import xformers"
    done = run(SEEN + source, "--provide", "apex,nvidia-smi", backend="cuda", check=False)
    assert done.stdout == "(False, None)\n"
    assert done.stderr.endswith("No module named 'xformers'\n")


@pytest.mark.parametrize(
    "source, binary, winner",
    [
        ("", "libcnnl.so", "real"),
        ("", "libcudart.so.12", "ours"),
        ("import xformers.half; import a_missing_extension", "", "ours"),
        (None, "", "ours"),  # a checkout's bare folder
    ],
)
def test_a_real_one_wins_if_it_can_work(source, binary, winner, tmp_path):
    files = {
        "xformers/half.py": "",
        "xformers/_C.so": binary,
        "xformers-9.dist-info/METADATA": "Name: xformers\nVersion: 9\n",
        "xformers-9.dist-info/RECORD": "xformers/_C.so,,\n",
        **({} if source is None else {"xformers/__init__.py": source}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    program = """
import sys, xformers
print("ours" if "_provided" in xformers.__file__ else "real", *seen("xformers", "xformers"))
assert "xformers.half" not in sys.modules
"""
    done = run(SEEN + program, "--provide", "xformers==0.0.30", backend="cpu", cwd=tmp_path)
    assert done.stdout == {"real": "real True 9\n", "ours": "ours True 0.0.30\n"}[winner]
    assert ("cannot be imported" in done.stderr) == bool(source)


@pytest.mark.parametrize("launcher", [["-m", "cudashim.run", "--provide", "apex"], []])
def test_the_advised_command_works(launcher, tmp_path):
    name = "it's\nmine.py"
    (tmp_path / name).write_text(
        "import cudashim, sys; cudashim.install('cpu')\n"
        "try:\n    import nvidia_smi\n"
        "except ImportError as error:\n    raise RuntimeError('no monitor') from error\n"
        "print(sys.argv[1:])"
    )
    failed = python(*launcher, name, "--hf_token=SECRET", cwd=tmp_path, check=False)
    assert failed.returncode == 1 and "SECRET" not in failed.stderr
    command = failed.stderr.splitlines()[-1].partition("pynvml can be provided. Run: ")[2]
    rest = [name, "--hf_token=SECRET"] if launcher else [sys.executable, name, "--hf_token=SECRET"]
    command = command.replace("python -m", f"{sys.executable} -m")
    command = command.replace("(the rest as before)", shlex.join(rest))
    again = subprocess.run(
        ["bash", "-c", command], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert again.stdout == "['--hf_token=SECRET']\n", again.stderr


def test_no_advice_for_an_import_that_was_caught_or_is_not_ours():
    source = "try:\n    import apex\nexcept ImportError:\n    pass\nimport cupy"
    assert "can be provided" not in run(source, check=False).stderr


def test_names_and_versions():
    chosen = options.resolve(provide=["flash-attn == 2.5.8", "all"]).provide
    assert sorted(chosen) == sorted({*packages.STAND_INS, "flash_attn==2.5.8"} - {"flash_attn"})
    for bad in ("cupy", "apex>=1", "apex==", "apex==new", 3):
        with pytest.raises(SettingError, match="NAME==VERSION"):
            options.resolve(provide=bad)


@pytest.mark.parametrize("name", ["strict", "quiet", "report"])
def test_a_switch_that_is_off_outvotes_its_variable_in_children_too(name):
    probe = f"from cudashim._core import state; print(state.settings.{name}, flush=True)"
    program = f"{probe}; import subprocess; subprocess.run([{sys.executable!r}, '-c', {probe!r}])"
    env = environment(**{f"CUDASHIM_{name.upper()}": 1})
    for arguments, expected in (
        (["-c", f"import cudashim; cudashim.install(); {program}"], "True"),
        (["-c", f"import cudashim; cudashim.install({name}=False); {program}"], "False"),
        (["-m", "cudashim.run", f"--{name}=0", "-c", program], "False"),
    ):
        assert python(*arguments, env=env).stdout.split() == [expected] * 2


def test_an_unknown_variable_is_named_once_with_the_nearest():
    source = "import subprocess, sys; subprocess.run([sys.executable, '-c', ''])"
    done = run(source, CUDASHIM_DEVICE=1, CUDASHIM_CACHE_DIR="unused")
    assert done.stderr.count("is not a setting") == 1
    assert "'CUDASHIM_DEVICE'" in done.stderr and "mean CUDASHIM_DEVICES?" in done.stderr
