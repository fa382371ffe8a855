"""Run test programs in real processes.

`run` starts a new interpreter. `@program` forks one that has imported torch under the shim, which is much quicker.
"""

import ast
import atexit
import functools
import inspect
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch

from compat_matrix import expected, profiles
from compat_matrix.fork_server import ForkServer

ROOT = Path(__file__).parent.parent
VENDORS = tuple(profiles.PACKAGES)
_plugins = tempfile.TemporaryDirectory(prefix="plugins-")
atexit.register(_plugins.cleanup)
# A shell's background job, which this may be, inherits Ctrl-C ignored, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)


def environment(backend=None, **more):
    ours = ("CUDASHIM_", "_CUDASHIM_", "CUDA_VISIBLE", "SIM_", "PYTHONPATH", "PYTEST_")
    env = {
        k: v for k, v in os.environ.items() if not k.startswith(ours) or k == "CUDASHIM_CACHE_DIR"
    }
    env.update(
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        GLOO_SOCKET_IFNAME="lo",
        MASTER_ADDR="127.0.0.1",
    )
    if backend in VENDORS:
        env["PYTHONPATH"] = str(profiles.install(backend, Path(_plugins.name, backend)))
    return {**env, **{name: str(value) for name, value in more.items()}}


def python(*arguments, check=True, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=env or environment(), capture_output=True, text=True, timeout=300, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def run(source, *flags, backend="sim", check=True, shim=True, cwd=None, **variables):
    """Run source as a script, under the runner unless `shim` is false."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(cwd or folder, "program.py")
        script.write_text(textwrap.dedent(source))
        runner = (
            ["-m", "cudashim.run", *(["--backend", backend] if backend else []), *flags]
            if shim
            else []
        )
        return python(
            *runner, script, check=check, env=environment(backend, **variables), cwd=script.parent
        )


def results(done):
    """What the ranks wrote after "result:". torch 2.9's gloo writes to stdout too."""
    return sorted(re.findall(r"result: (.*)", done.stdout))


def warnings_in(done, other_than=None):
    ours = re.findall(r"CudaShimWarning: (.*)", done.stderr)
    return [text for text in ours if other_than is None or other_than not in text]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.lru_cache(maxsize=6)  # an idle one holds 250 MB, and the suite starts over thirty
def _fork_server(backend, flags, variables):
    runner = [
        sys.executable,
        "-m",
        "cudashim.run",
        "--quiet",
        "--backend",
        backend,
        "--devices",
        "2",
    ]
    return ForkServer(
        [*runner, *flags], environment(backend, **dict(variables)), preload=["pytest"]
    )


def run_forked(script, backend, folder, flags=(), **variables):
    return _fork_server(backend, tuple(flags), tuple(variables.items())).run(script, folder)


def judge_case(done, case, backend, wheel=False):
    """A case passes, or fails for the reason that its limit states."""
    if limit := expected.limits(backend, torch.__version__, wheel).get(case):
        assert expected.fails_as_stated(done, limit), (limit.reason, expected.failure(done))
        pytest.xfail(limit.reason)
    assert done.returncode == 0, done.stderr


def _as_script(function):
    """The test module's imports, then the function's body as top-level code on the lines where it stands."""
    source = inspect.getsource(inspect.getmodule(function))
    tree, lines = ast.parse(source), source.splitlines()
    imports = [
        n
        for n in tree.body
        if isinstance(n, (ast.Import, ast.ImportFrom)) and "harness" not in ast.unparse(n)
    ]
    node = next(n for n in tree.body if getattr(n, "name", None) == function.__name__)
    body = textwrap.dedent("\n".join(lines[node.lineno : node.end_lineno]))
    return "; ".join(map(ast.unparse, imports)) + "\n" * node.lineno + body + "\n"


def program(*backends, flags=(), fresh=False, tolerates=None, **variables):
    """Run the test's body as a CUDA-only script on each backend.

    It must pass, and give no warning of ours but one that has the text `tolerates`.
    """

    # One worker takes all of a backend's tests, so that its fork server starts once.
    columns = [
        pytest.param(backend, marks=pytest.mark.xdist_group(backend))
        for backend in backends or ["sim"]
    ]

    def decorate(function):
        @pytest.mark.parametrize("backend", columns)
        def test(backend, tmp_path):
            script = tmp_path / "program.py"
            script.write_text(_as_script(function))
            if fresh:
                done = run(
                    script.read_text(),
                    "--devices",
                    "2",
                    *flags,
                    backend=backend,
                    cwd=tmp_path,
                    **variables,
                )
            else:
                done = run_forked(script, backend, tmp_path, flags, **variables)
            assert done.returncode == 0, done.stdout + done.stderr
            assert not warnings_in(done, tolerates), done.stderr

        test.__name__, test.__doc__ = function.__name__, function.__doc__
        return test

    return decorate
