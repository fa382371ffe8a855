"""The runner, compared with python itself."""

import py_compile
import signal
import subprocess
import sys
import zipapp

import pytest
from harness import environment, python

PROBE = """\
import atexit, pickle, sys
import sibling, random
class Thing: pass
def at_exit():
    print(type(pickle.loads(pickle.dumps(Thing()))).__qualname__, sys.modules["__main__"].Thing is Thing)
atexit.register(at_exit)
print(sys.argv, sys.path, sys.orig_argv[1:], random.MINE, sibling.__name__)
print({k: type(v).__name__ if k in ("__loader__", "__builtins__") else getattr(v, "name", v)
       for k, v in sorted(globals().items()) if k.startswith("__")})
print(sys.modules["__main__"].__dict__ is globals(), (lambda x: x).__code__.co_flags, "é")
"""


def both(*arguments, cwd, before=(), **options):
    outcomes = []
    for runner in ([], ["-m", "cudashim.run"]):
        done = python(*before, *runner, *arguments, check=False, cwd=cwd, **options)
        outcomes.append(
            (
                done.returncode,
                done.stdout.replace("".join(f"'{f}', " for f in before), ""),
                done.stderr,
            )
        )
    assert outcomes[1] == outcomes[0]
    return outcomes[0]


@pytest.fixture
def project(tmp_path):
    for folder in (tmp_path, tmp_path / "app"):
        folder.mkdir(exist_ok=True)
        for name, text in {
            "probe": PROBE,
            "__main__": PROBE,
            "sibling": "",
            "random": "MINE = 1",
        }.items():
            (folder / f"{name}.py").write_text(text, encoding="utf-8")
    (tmp_path / "link.py").symlink_to("app/probe.py")
    (tmp_path / "bom.py").write_bytes(b"\xef\xbb\xbf" + PROBE.replace("\n", "\r\n").encode())
    (tmp_path / "latin.py").write_bytes(("# coding: latin-1\n" + PROBE).encode("latin-1"))
    py_compile.compile(tmp_path / "probe.py", tmp_path / "compiled.pyc")
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    return tmp_path


@pytest.mark.parametrize(
    "target",
    [
        *"probe.py ./app/probe.py app . app.pyz link.py bom.py latin.py compiled.pyc -mprobe -c -".split(),
        *("-m probe", "-m app", "-m app.probe"),
    ],
)
def test_the_program_sees_what_python_shows_it(project, target):
    arguments = ["-c", PROBE] if target == "-c" else target.split()
    status, output, _ = both(*arguments, "--backend", "x", "-m", "", cwd=project, input=PROBE)
    assert status == 0 and output.endswith("Thing True\n")


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    raise ValueError('no')\nf()",
        "try:\n    1 / 0\nexcept Exception as e:\n    raise KeyError(1) from e",
        "def broken(:",
        "import sys; sys.exit(7)",
        "raise SystemExit('message')",
        "raise KeyboardInterrupt",
        "import sys, traceback; sys.excepthook = lambda *e: print(len(traceback.extract_tb(e[2]))); 1 / 0",
    ],
)
@pytest.mark.parametrize("how", ["script", "-m", "-c"])
def test_failures_look_the_same(tmp_path, source, how):
    if sys.version_info < (3, 11) and (source, how) == ("def broken(:", "-m"):
        pytest.xfail("Python 3.10 shows the frame in which `async=` is looked for")
    (tmp_path / "failing.py").write_text(source)
    arguments = {"script": ["failing.py"], "-m": ["-m", "failing"], "-c": ["-c", source]}[how]
    assert both(*arguments, cwd=tmp_path)[0] != 0


def test_isolated_mode_adds_nothing_to_the_path(tmp_path):
    (tmp_path / "path.py").write_text("import sys; print(sys.path)")
    assert str(tmp_path) not in both("path.py", cwd=tmp_path, before=["-I"])[1]


def test_ctrl_c_ends_the_process_by_its_signal():
    command = [
        sys.executable,
        "-m",
        "cudashim.run",
        "-c",
        "import time; print(flush=True); time.sleep(60)",
    ]
    # A shell's background job ignores the signal, and its children inherit that.
    options = {
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        "text": True,
        "env": environment(),
    }
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        errors = child.communicate()[1]
    assert (
        child.returncode == -signal.SIGINT
        and "KeyboardInterrupt" in errors
        and "cudashim" not in errors
    )


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("--backend nonesuch ran.py", "unknown backend 'nonesuch'"),
        ("missing.py", "cannot open 'missing.py'"),
        ("-m missing", "no module named 'missing'"),
        ("empty", "no __main__.py"),
        ("--devices many ran.py", "devices is 'many'"),
        ("--frobnicate ran.py", "unknown flag --frobnicate"),
        ("-u ran.py", "Python's own flags go first"),
        ("--backend", "needs a value"),
        ("-m", "needs a value"),
    ],
)
def test_a_wrong_call_gets_one_line_before_anything_runs(tmp_path, arguments, text):
    (tmp_path / "ran.py").write_text("print('ran')")
    (tmp_path / "empty").mkdir()
    done = python("-m", "cudashim", "run", *arguments.split(), cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (
        2,
        "",
        1,
    ) and text in done.stderr


def test_flags_variables_and_keywords_agree():
    code = "import cudashim; print(cudashim._core.state.settings)"
    flags = "--backend=cpu --strict --native a --native b,c --capability 9.0 --device-memory 1GiB"
    variables = environment(
        CUDASHIM_BACKEND="cpu",
        CUDASHIM_STRICT=1,
        CUDASHIM_NATIVE="a,b,c",
        CUDASHIM_CAPABILITY="9.0",
        CUDASHIM_DEVICE_MEMORY=2**30,
    )
    keywords = (
        "'cpu', strict=True, native=['a', 'b', 'c'], capability=(9, 0), device_memory='1024M'"
    )
    outputs = {
        python("-m", "cudashim.run", *flags.split(), "-c", code).stdout,
        python("-m", "cudashim.run", "-c", code, env=variables).stdout,
        python("-c", f"import cudashim; cudashim.install({keywords}); {code}").stdout,
    }
    assert len(outputs) == 1 and "native=('a', 'b', 'c')" in outputs.pop()
