"""Scan from an entry point, on small repositories shaped like public ones."""

import json
import subprocess
import sys
import textwrap

import pytest
from harness import environment

from cudashim._cli import scan as command

needs_toml = pytest.mark.skipif(sys.version_info < (3, 11), reason="no TOML parser")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    root = tmp_path / "repository"
    (root / ".git").mkdir(parents=True)
    monkeypatch.chdir(root)

    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return root

    return write


@pytest.fixture
def scan(capsys):
    def call(*arguments, backend="npu"):
        with pytest.raises(SystemExit) as stop:
            command.main(["--backend", backend, *map(str, arguments)])
        output = capsys.readouterr().out
        return stop.value.code, json.loads(output) if "--json" in arguments else output

    return call


@pytest.fixture
def answer(repository, scan):
    def call(files, *arguments, backend="npu"):
        repository(files)
        status, report = scan("--entry", "--json", *(arguments or ["train.py"]), backend=backend)
        assert (status, report["version"]) == (report["entry"]["verdict"] == "blocked", 1)
        return report["entry"]

    return call


def place(finding):
    return f"{finding['file']}:{finding['line']}"


def severities(scan, path="."):
    return {place(each): each["severity"] for each in scan(path, "--json")[1]["findings"]}


def test_the_path_is_told_from_the_rest(answer):
    found = answer(
        {
            "train.py": "from models import net",
            "models/__init__.py": "from .net import net",
            "models/net.py": "import pynvml\ndef net(fast):\n    if fast:\n        import cupy",
            "export.py": "import tensorrt",
        }
    )
    assert {place(each): each["reach"] for each in found["findings"]} == {
        "models/net.py:1": "module",
        "models/net.py:4": "function",
        "export.py:1": "elsewhere",
    }
    assert found["path"] == ["train.py", "models/__init__.py", "models/net.py"]
    assert (found["verdict"], found["provide"]) == ("stand-ins", ["pynvml"])
    assert [place(each) for each in found["unless"]] == ["models/net.py:4"]


LIBRARY = """
def fast():
    import cupy
class Model:
    def __init__(self):
        self.build()
    def build(self):
        fast()
if __name__ == "__main__":
    import pycuda
"""


@pytest.mark.parametrize(
    ("program", "outcome"),
    [
        ("import lib\nlib.fast()", "blocked"),
        ("from lib import *\nModel()", "blocked"),
        ("import lib\ndef main():\n    lib.Model()\nif __name__ == '__main__':\n    main()", "blocked"),
        ("import fire, lib\nif __name__ == '__main__':\n    fire.Fire(lib.fast)", "blocked"),
        ("import importlib\nimportlib.import_module('cupy')", "blocked"),
        ("import lib\nif lib.wanted:\n    lib.fast()", "unless"),
        ("import lib\ndef f(x):\n    if x:\n        return\n    lib.fast()\nf(1)", "unless"),
        ("try:\n    import cupy\nexcept ImportError:\n    give_up()", "unless"),
        ("try:\n    import cupy\nexcept ImportError:\n    cupy = None\ncupy.ones(1)", "blocked"),
        ("try:\n    import cupy\nexcept ImportError:\n    import numpy as cupy\ncupy.ones(1)", "runs"),
        ("try:\n    import cupy\nexcept ImportError:\n    cupy = None\nif cupy:\n    cupy.ones(1)", "runs"),
        ("try:\n    import cupy\nexcept ImportError:\n    import pycuda", "blocked"),
        ("try:\n    import cupy\nexcept KeyError:\n    pass", "blocked"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import cupy", "runs"),
        ("if is_cupy_available():\n    import cupy", "runs"),
        ("import torch\nif float(torch.__version__[:1]) < 2:\n    import torch._six", "runs"),
        ("import torch\nif torch.__version__ >= '1.13':\n    import torch._six", "blocked"),
        ("import lib.missing", "runs"),
        ("import package.missing", "blocked"),
        ("import old", "blocked"),
    ],
)  # fmt: skip
def test_how_surely_a_line_stops_the_program(answer, program, outcome):
    files = {"package/__init__.py": "", "old.py": "print 'a'", "train.py": program}
    if outcome != "runs":
        files["lib.py"] = LIBRARY
    else:
        files["lib/missing.py"] = ""
    found = answer(files)
    assert (
        "unless" if found["unless"] and not found["blocked_by"] else found["verdict"]
    ) == outcome
    assert "pycuda" not in str(found["blocked_by"]) or "pycuda" in program


def test_an_optional_import_that_the_main_path_asserts(answer, scan):
    files = {
        "train.py": "from attention import attend\nattend(1)",
        "attention.py": """
            try:
                import flash_attn_interface
                THREE = True
            except ModuleNotFoundError:
                THREE = False
            try:
                import flash_attn
                TWO = True
            except ModuleNotFoundError:
                TWO = False
            def attend(q, version=None):
                assert q.device.type == "cuda" and q.size(-1) <= 256
                if version != 2 and THREE:
                    return flash_attn_interface.flash_attn_func(q)
                else:
                    assert TWO
                    return flash_attn.flash_attn_func(q)
        """,
    }
    assert answer(files)["commands"] == ["cudashim run --backend npu --provide flash_attn train.py"]
    assert answer(files, backend="cpu")["commands"] == [
        "cudashim run --backend sim --provide flash_attn train.py"
    ]
    status, report = scan(".", "--json")
    by_line = {each["line"]: each for each in report["findings"]}
    assert (status, sorted(by_line), by_line[16]["severity"]) == (1, [2, 7, 16], "blocker")
    assert "fallback" in by_line[2]["advice"] and "cannot tell" in by_line[7]["advice"]


@pytest.mark.parametrize(
    ("caught", "verdict"), [("RuntimeError", "runs"), ("ImportError", "host-kernels")]
)
def test_a_caller_in_another_file_handles_the_error_that_it_is_given(answer, scan, caught, verdict):
    files = {
        "speech/__init__.py": "",
        "speech/__main__.py": "from .timing import align\nalign()",
        "speech/timing.py": f"def align():\n    try:\n        from .ops import k\n    except {caught}:\n        pass",
        "speech/ops.py": "try:\n    import triton\nexcept ImportError:\n    raise RuntimeError('no')",
        "requirements.txt": "triton",
        "tests/test_ops.py": "import speech.ops",
    }
    assert answer(files, "-m", "speech")["verdict"] == verdict
    assert scan(".")[0] == (verdict != "runs")


EXTENSION = {
    "setup.py": """
        from torch.utils.cpp_extension import CUDAExtension
        setup(ext_modules=[CUDAExtension("masks._C", ["csrc/fill.cu"])], install_requires=["tqdm"])
    """,
    "csrc/fill.cu": "__global__ void fill() {}",
    "masks/__init__.py": "def fill():\n    from masks import _C",
}


def test_an_extension_that_is_needed_is_built(answer, scan):
    found = answer({**EXTENSION, "train.py": "import masks\nmasks.fill()"})
    assert (found["verdict"], found["commands"]) == (
        "host-kernels",
        [
            "cudashim pip install --provide nvcc --no-build-isolation -e .",
            "cudashim run --backend npu --provide nvcc train.py",
        ],
    )
    assert severities(scan)["csrc/fill.cu:1"] == "blocker"


def test_an_extension_that_cannot_be_built_for_the_host_blocks(answer):
    source = "// cub is fast\n#if FAST\n{}\n#endif\n{}"
    use = "__global__ void k() { cub::BlockScan<int, 8> scan; }"
    files = {**EXTENSION, "train.py": "import masks\nmasks.fill()"}
    found = answer({**files, "csrc/fill.cu": '#include "k.h"', "csrc/k.h": source.format("", use)})
    assert (place(found["blocked_by"]), found["provide"]) == ("csrc/k.h:5", [])
    found = answer({"csrc/fill.cu": source.format(use, "")})
    assert (found["blocked_by"], place(*found["unless"])) == (None, "csrc/fill.cu:3")


def test_a_name_that_the_stand_in_lacks_blocks(answer):
    assert answer({"train.py": "from flash_attn import flash_attn_func"})["verdict"] == "stand-ins"
    found = answer({"train.py": "from flash_attn.ops import no_such_kernel"})
    assert "has no flash_attn.ops.no_such_kernel" in found["blocked_by"]["what"]


def test_an_optional_extension_does_not_block(answer, scan):
    setup = textwrap.indent(textwrap.dedent(EXTENSION["setup.py"]), "    ")
    files = {
        **EXTENSION,
        "setup.py": f"try:{setup}except Exception:\n    pass",
        "train.py": "import masks\ntry:\n    masks.fill()\nexcept Exception as e:\n    print(e)",
    }
    assert answer(files)["verdict"] == "runs"
    assert scan(".")[0] == 0 and severities(scan)["csrc/fill.cu:1"] == "difference"


def test_a_repository_is_not_its_own_cuda_only_dependency(answer, scan):
    files = {
        "mamba_ssm/__init__.py": "from mamba_ssm.ops import scan",
        "mamba_ssm/ops/scan.py": "",
        "benchmarks/speed.py": "import mamba_ssm",
    }
    found = answer(files, "benchmarks/speed.py")
    assert found["commands"] == ["PYTHONPATH=. cudashim run --backend npu benchmarks/speed.py"]
    assert severities(scan) == severities(scan, "benchmarks/speed.py") == {}


def test_a_vendored_checkout_is_not_the_package(answer):
    assert answer({"train.py": "import apex", "apex/README.md": ""})["provide"] == ["apex"]


def test_code_that_is_loaded_by_name_is_not_called_safe(answer):
    files = {"train.py": "import pickle\npickle.load(f)", "ops/__init__.py": "", "ops/k.py": ""}
    assert answer(files)["unless"] == []
    (unless,) = answer({"ops/k.py": "import cupy"})["unless"]
    assert place(unless) == "train.py:2" and "ops/k.py" in unless["advice"]


def test_a_shell_script_is_followed_to_its_programs(answer):
    found = answer(
        {
            "run.sh": """
                GPUS=$(nvidia-smi -L | wc -l)
                MAIN=train.py
                cd "$(dirname "$0")/tools"
                torchrun --nproc_per_node $GPUS \\
                    "$MAIN" --config other.py
                bash ../more.sh
            """,
            "more.sh": "python -m torch.distributed.run -m package.second\nbash run.sh",
            "tools/train.py": "import pynvml",
            "tools/other.py": "import cupy",
            "package/second.py": "import triton",
        },
        "run.sh",
    )
    assert found["commands"] == [
        "cudashim exec --backend npu --provide pynvml,nvidia-smi,triton bash run.sh"
    ]
    assert found["unless"] == []


def test_what_cannot_be_read_is_not_said_to_run(answer):
    assert answer({"run.sh": 'python "$1"'}, "run.sh")["verdict"] == "unknown"
    assert answer({"train.py": "import big", "big.py": "#" * (3 << 20)})["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("files", "line", "arguments"),
    [
        ({"requirements.txt": "tqdm\n-r more/gpu.txt", "more/gpu.txt": "a\nflash-attn==2.5"}, "more/gpu.txt:2", "-r requirements.txt"),
        ({"requirements-gpu.txt": "flash_attn", "requirements-dev.txt": "apex"}, "requirements-gpu.txt:1", "-r requirements-gpu.txt"),
        ({"setup.py": "NEEDS = [\n'flash-attn>=2']\nsetup(install_requires=NEEDS)"}, "setup.py:2", "-e ."),
        pytest.param(
            {"pyproject.toml": "[project]\ndependencies = [\n'flash-attn',\n'apex; os_name == \"x\"']"}, "pyproject.toml:3", "-e .",
            marks=needs_toml,
        ),
        ({"environment.yml": "dependencies:\n- pytorch=2\n- pip:\n  - flash-attn>=2  # fast\n  - -e .\n- scipy"}, "environment.yml:4", "'flash-attn>=2' -e ."),
    ],
)  # fmt: skip
def test_requirements_however_they_are_declared(answer, files, line, arguments):
    found = answer({**files, "train.py": "import torch, no_such_package"})
    assert [place(each) for each in found["findings"] if each["reach"] == "install"] == [line]
    assert found["commands"][0] == f"cudashim pip install {arguments}"
    assert found["not_installed"] == ["no_such_package"]


def test_the_released_output_for_a_file_comes_first(repository, scan):
    repository({"train.py": "import model", "model.py": "import cupy", "fast.py": "import pynvml"})
    status, report = scan("train.py", "--json")
    assert place(report.pop("entry")["blocked_by"]) == "model.py:1" and status == 1
    assert report == {"version": 1, "backend": "npu", "files": 1, "verdict": "runs", "findings": []}
    assert scan("train.py")[1].startswith("1 file, backend npu: runs as is\n")
    assert (scan("fast.py")[0], scan("fast.py", "--entry")[0]) == (1, 0)


def test_the_printed_commands_work_when_pasted(repository, scan, monkeypatch):
    name = "it's $(touch oops)/\x1b[2J\ntrain.py"
    program = """
        import sys, torch, cudashim, shared
        print(cudashim.real_device(torch.ones(1).cuda()).type, sys.argv[1:])
    """
    root = repository({name: program, "shared.py": ""})
    monkeypatch.chdir(root.parent)
    text = scan("--entry", root / name, "--", "a b", "*", backend="sim")[1]
    assert "\x1b" not in text
    script = text.rpartition("\n\n")[2]
    prelude = 'cudashim() { "$0" -m cudashim "$@"; }\n'
    done = subprocess.run(
        ["bash", "-c", prelude + script, sys.executable], env=environment(), capture_output=True
    )
    assert done.stdout == b"sim ['a b', '*']\n", done.stderr
    assert [path.name for path in root.parent.iterdir()] == ["repository"]


def test_nothing_of_the_program_is_run(answer, repository, monkeypatch):
    root = repository(
        {"package/__init__.py": "open('ran', 'w')", "package/main.py": "import package"}
    )
    monkeypatch.syspath_prepend(root)
    assert answer({}, "-m", "package.main")["verdict"] == "runs"
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    "arguments", [["-m", "missing"], ["-m", "a/b.py"], [".", "--entry"], ["a.py", "-m", "a"]]
)
def test_a_wrong_call(repository, scan, arguments):
    repository({"a.py": ""})
    assert scan(*arguments) == (2, "")


INSTALLED = {
    "plain/__init__.py": "from .old import kept",
    "plain/old.py": "kept = 1",
    "listed/__init__.py": """
        from ._names import NAMES
        def __getattr__(name):
            if name in NAMES:
                return 1
            raise AttributeError(name)
    """,
    "listed/_names.py": "NAMES = ['lazy']",
    "forwarding/__init__.py": "import os\ndef __getattr__(name):\n    return getattr(os, name)",
    "starred/__init__.py": "from ._all import *",
    "starred/_all.py": "from os import *",
    "aliasing/__init__.py": "from . import _old",
    "aliasing/_old.py": "import os, sys\nsys.modules['aliasing.former'] = os",
    "dated/__init__.py": "from . import (  # a comment\n    core,\n)",
    "dated/core.py": "import os, torch._six",
    "monitor.py": "import GPUtil",
    "GPUtil.py": "",
    "fused/__init__.py": "import plain\nfrom flash_attn import flash_attn_func as attend",
    "careful/__init__.py": "'''\nimport cupy\n'''\ntry:\n    import dated\nexcept ImportError:\n    pass",
    "plain-2.0.dist-info/METADATA": "Name: plain\nVersion: 2.0",
    "plain-2.0.dist-info/top_level.txt": "plain",
}


@pytest.fixture
def library(repository, tmp_path, monkeypatch):
    repository({f"../site/{name}": text for name, text in INSTALLED.items()})
    monkeypatch.syspath_prepend(tmp_path / "site")
    return tmp_path / "site"


def test_a_name_that_an_installed_package_lacks_blocks_as_it_does_in_python(answer, library):
    verdicts = []
    for source in (
        "from plain import kept",
        "from plain.old import gone",
        "import plain.gone",
        "import plain.old\nplain.old.gone = 1\nfrom plain.old import gone",
        "try:\n    from plain import gone\nexcept ImportError:\n    pass",
        "from listed import lazy",
        "from listed import gone",
        "from forwarding import getcwd",
        "from starred import getcwd",
        "import aliasing.former",
    ):
        verdicts.append(answer({"train.py": source})["verdict"])
        done = subprocess.run(
            [sys.executable, "train.py"], env=environment(PYTHONPATH=library), capture_output=True
        )
        assert verdicts[-1] == ("blocked" if done.returncode else "runs"), source
    assert verdicts.count("blocked") == 3


def test_a_release_that_the_requirements_replace_leaves_the_verdict_open(answer, library, scan):
    files = {"train.py": "from plain import gone", "requirements.txt": "plain>=1"}
    assert answer(files)["blocked_by"]["what"] == "the installed plain 2.0 has no plain.gone"
    found = answer({"requirements.txt": "Plain<2"})
    assert (found["verdict"], found["to_replace"]) == ("unknown", ["plain"])
    assert "cannot tell until its requirements are installed" in scan("--entry", "train.py")[1]


@needs_toml
def test_pins_that_the_printed_commands_do_not_install_change_nothing(answer, library):
    project = '[project]\nname = "theirs"\ndependencies = ["plain<2"]'
    found = answer({"train.py": "from plain import gone", "pyproject.toml": project})
    assert found["verdict"] == "unknown" and found["commands"][0].endswith("-e .")
    found = answer({"requirements.txt": "plain"})
    assert found["verdict"] == "blocked" and found["commands"][0].endswith("-r requirements.txt")


def test_the_imports_of_an_installed_package_count(answer, library):
    blocker = answer({"train.py": "import careful\nimport dated"})["blocked_by"]
    assert place(blocker) == "train.py:2"
    assert "torch._six does not exist" in blocker["what"] and "dated/core.py" in blocker["what"]
    found = answer({"train.py": "import careful, fused, monitor"})
    assert (found["verdict"], found["provide"]) == ("stand-ins", ["flash_attn"])
    stopgap = "import sys, types\nsys.modules['torch._six'] = types\nimport dated"
    assert answer({"train.py": stopgap})["verdict"] == "runs"
