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
        ("import torch\nif float(torch.__version__[:1]) < 2:\n    import torch.legacy", "runs"),
        ("import torch\nif torch.__version__ >= '1.13':\n    import torch.legacy", "blocked"),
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
    status, report = scan(".", "--json")
    by_line = {each["line"]: each for each in report["findings"]}
    assert (status, sorted(by_line), by_line[16]["severity"]) == (0, [2, 7, 16], "blocker")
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
    status, report = scan(".", "--json")
    (program,) = report["entry_points"]
    assert (status, program["verdict"]) == (0, verdict) and "-m speech" in program["commands"][-1]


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
        "deep_gemm/__init__.py": "from deep_gemm.ops import product",
        "deep_gemm/ops/product.py": "",
        "benchmarks/speed.py": "import deep_gemm",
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
        ({"environment.yml": "dependencies:\n- pytorch=2\n- pip:\n  - flash-attn>=2  # fast\n  - -e .\n- scipy"}, "environment.yml:4", "-r environment.yml"),
    ],
)  # fmt: skip
def test_requirements_however_they_are_declared(answer, files, line, arguments):
    found = answer({**files, "train.py": "import torch, no_such_package"})
    assert [place(each) for each in found["findings"] if each["reach"] == "install"] == [line]
    assert found["commands"][0] == f"cudashim pip install {arguments}"
    assert found["not_installed"] == ["no_such_package"]


def test_a_file_has_one_verdict_and_version_1s_fields(repository, scan):
    repository({"train.py": "import model", "model.py": "import cupy", "fast.py": "import pynvml"})
    status, report = scan("train.py", "--json")
    assert place(report.pop("entry")["blocked_by"]) == "model.py:1" and status == 1
    assert report == {
        "version": 1,
        "backend": "npu",
        "files": 1,
        "verdict": "blocked",
        "findings": [],
    }
    status, text = scan("fast.py")
    assert status == 0 and "blocked" not in text and text.count("Verdict") == 1
    assert scan("fast.py", "--json")[1]["verdict"] == "differences"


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
    "dated/core.py": "import os, torch.legacy",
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
    assert "torch.legacy does not exist" in blocker["what"] and "dated/core.py" in blocker["what"]
    found = answer({"train.py": "import careful, fused, monitor"})
    assert (found["verdict"], found["provide"]) == ("stand-ins", ["flash_attn"])
    stopgap = "import sys, types\nsys.modules['torch.legacy'] = types\nimport dated"
    assert answer({"train.py": stopgap})["verdict"] == "runs"


def test_retired_interfaces_are_served_or_block(answer, monkeypatch):
    source = """
        import collections, numpy as np, torch
        from torch._six import inf
        x = torch.rfft(torch.tensor([1.0]), 1).cuda(async=True)
        print(np.float, np.bool, collections.Mapping, torch.symeig(x), torch.fft.fft(x))
    """
    found = answer({"train.py": source})
    served = {each["what"].split()[0] for each in found["findings"] if "serves it" in each["what"]}
    assert found["verdict"] == "runs"
    assert served == {
        *("torch._six", "torch.rfft", "`async=`", "numpy.float", "collections.Mapping"),
        "torch.symeig",
    }
    blocker = answer({"train.py": "from torch.utils.ffi import create_extension"})["blocked_by"]
    assert "since torch 1.0" in blocker["what"] and "torchvision.ops" in blocker["advice"]
    assert answer({"train.py": "from torch._six import no_such_name"})["verdict"] == "blocked"
    monkeypatch.setenv("CUDASHIM_RETIRED", "0")
    assert (
        "CUDASHIM_RETIRED"
        in answer({"train.py": "import torch._overrides"})["blocked_by"]["advice"]
    )


CHANGED = """
    import torch, torch.nn.functional as F
    scores, best = x.topk(5)
    rows, half = best.view(-1) / width, scores / 2
    F.grid_sample(x, grid), F.grid_sample(x, grid, align_corners=False)
    optimizer.zero_grad()
"""


@pytest.mark.parametrize(
    ("pin", "day", "lines"),
    [
        ("torch==1.1.0", "2025-01-01", [3, 4, 5]),
        ("torch>=1.0,<1.6", None, [3, 5]),
        ("torch==2.1.0+cu118", "2019-01-01", []),
        ("torch>=1.0", "2021-06-01", [5]),
        ("torch", None, []),
    ],
)
def test_a_changed_meaning_is_named_only_in_an_older_repository(
    repository, answer, pin, day, lines
):
    repository({"train.py": CHANGED, "requirements.txt": pin})
    if day:
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
        subprocess.run(
            commit, shell=True, check=True, env=environment(GIT_COMMITTER_DATE=f"{day}T12:00")
        )
    found = answer({})["findings"]
    assert [each["line"] for each in found if "repository is older" in each["what"]] == lines


JOINS = "import argparse, os, torch.distributed as dist\n"
TORCHRUN = "exec --backend npu torchrun --standalone --nproc_per_node=1"
OLD_LAUNCHER = "run --backend npu -m torch.distributed.launch --nproc_per_node=1"


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ("dist.init_process_group('nccl')", TORCHRUN),
        ("rank = int(os.environ['LOCAL_RANK'])", TORCHRUN),
        ("p.add_argument('--local_rank')\ndist.init_process_group('nccl', 'env://')", OLD_LAUNCHER),
        ("p.add_argument('--local_rank', required=True)", OLD_LAUNCHER),
        ("p.add_argument('--local_rank')", None),
        ("if 'RANK' in os.environ:\n    os.environ['RANK'], dist.init_process_group()", None),
        ("os.environ['MASTER_ADDR'] = 'localhost'\ndist.init_process_group(rank=0)", None),
        ("dist.init_process_group('nccl', init_method=args.url)", None),
    ],
)
def test_a_script_that_needs_a_launcher_gets_one(answer, source, start):
    found = answer({"train.py": JOINS + source})
    assert found["commands"] == [f"cudashim {start or 'run --backend npu'} train.py"]
    assert found["verdict"] == "runs" and bool(found["launcher"]) == bool(start)


@pytest.mark.parametrize(
    ("saved", "load", "refused"),
    [
        ("{'model': model.state_dict(), 'args': args}", "torch.load(f)", True),
        ("model", "torch.load(f)", True),
        ("{'best': best}", "torch.load(f)", True),
        ("{'model': model.state_dict(), 'config': config}", "torch.load(f)", False),
        ("{'args': args}", "torch.load(f, weights_only=False)", False),
    ],
)
def test_a_checkpoint_that_will_be_refused(answer, saved, load, refused):
    saver = (
        f"import torch, numpy as np\nconfig = vars(args)\nbest = np.mean(x)\ntorch.save({saved}, f)"
    )
    found = answer({"other.py": saver, "train.py": f"import torch\n{load}"})
    assert [place(each) for each in found["unless"]] == ["train.py:2"] * refused
    assert not refused or "NO_WEIGHTS_ONLY_LOAD=1" in found["unless"][0]["advice"]
    assert found["commands"] == ["cudashim run --backend npu train.py"]


@pytest.mark.parametrize(
    "source",
    [
        "NAME = 'masks._C'\nimport_module(NAME)",
        "import_module('._C', package='masks')",
        "def load(name):\n    return import_module('masks.' + name)\nload('_C')",
        "def load(kind):\n    return import_module(f'layers.{kind}_net').Net",
        "def build(name):\n    return import_module(name.rpartition('.')[0])\nbuild('layers.fast_net.Net')",
    ],
)
def test_an_extension_behind_import_module_is_built(answer, source):
    layers = {"layers/fast_net.py": "import masks._C", "layers/export.py": "import tensorrt"}
    found = answer(
        {**EXTENSION, **layers, "train.py": f"from importlib import import_module\n{source}"}
    )
    assert found["verdict"] == "host-kernels" and "--provide nvcc" in found["commands"][0]
    assert "layers/export.py" not in found["path"]


def test_jiterator_blocks(answer):
    source = "from torch.cuda.jiterator import _create_jit_fn\n_create_jit_fn(code)(x)"
    assert "jiterator" in answer({"train.py": source})["blocked_by"]["what"]


def test_no_install_command_is_printed_that_is_sure_to_fail(answer):
    listed = """
        tqdm==4.1
        cupy-cuda12x
        sklearn
        pickle
        six @ file:///build/six_1605/work
        numpy=1.19=py37
        -r missing.txt
        -r more.txt
    """
    files = {"requirements.txt": listed, "more.txt": "faiss-gpu\nflash-attn", "train.py": ""}
    found = answer(files)
    assert (
        found["commands"][0] == "cudashim pip install tqdm==4.1 scikit-learn faiss-cpu flash-attn"
    )
    left_out = [place(each) for each in found["findings"] if "is left out" in each["what"]]
    assert sorted(left_out) == ["more.txt:1", *(f"requirements.txt:{n}" for n in range(2, 8))]


def test_hashes_are_never_dropped_to_get_round_a_line(answer):
    found = answer({"requirements.txt": "tqdm==4.1 --hash=sha256:00\nsklearn", "train.py": ""})
    assert found["commands"] == ["cudashim run --backend npu train.py"]
    assert "Remove the line" in found["findings"][0]["advice"]


def test_a_folder_that_a_helper_puts_on_the_path_is_the_repositorys_own(answer):
    helper = "import sys\ndef add(path):\n    sys.path.insert(0, path)\nadd(join(here, 'lib'))"
    files = {"paths.py": helper, "lib/datasets/coco.py": "import pynvml"}
    found = answer({**files, "train.py": "import paths\nimport datasets.coco"})
    assert found["commands"] == ["cudashim run --backend npu --provide pynvml train.py"]


def test_a_package_whose_unused_extension_would_fail_the_install_is_put_on_the_path(answer):
    found = answer(
        {**EXTENSION, "masks/__init__.py": "", "tools/train.py": "import masks"}, "tools/train.py"
    )
    assert found["commands"] == [
        "cudashim pip install tqdm",
        "PYTHONPATH=. cudashim run --backend npu tools/train.py",
    ]


def test_pins_that_will_be_moved(answer):
    pins = "torch==1.4.0\nnumpy==1.17.4\nscipy>=1.0\npandas<1.0\ntqdm==4.1"
    found = answer({"requirements.txt": pins, "train.py": ""})
    assert [each["line"] for each in found["findings"] if "will be moved" in each["what"]] == [
        1,
        2,
        4,
    ]


def test_a_folder_lists_its_entry_points_and_has_the_jobs_verdict(repository, scan):
    guard = "\nif __name__ == '__main__':\n    main()"
    repository(
        {
            "train.py": f"import model, pynvml{guard}",
            "generate.py": "import argparse, model\nargs = argparse.ArgumentParser().parse_args()",
            "model.py": f"import torch{guard}",
            "tools/export.py": f"import tensorrt{guard}",
            "tests/test_model.py": guard,
            "scripts/train.sh": "python train.py",
        }
    )
    status, report = scan(".", "--json")
    assert [(each["file"], each["verdict"], each["main"]) for each in report["entry_points"]] == [
        ("train.py", "stand-ins", True),
        ("generate.py", "runs", True),
        ("scripts/train.sh", "stand-ins", False),
        ("tools/export.py", "blocked", False),
    ]
    assert (status, report["verdict"], report["files"]) == (0, "differences", 6)
    assert scan(".")[1].split("\n\n")[-1].split("\n")[:2] == [
        "    cudashim run --backend npu --provide pynvml train.py",
        "    cudashim run --backend npu generate.py",
    ]
    repository({"model.py": "import cupy"})
    status, text = scan(".")
    assert status == 1 and "blocked by model.py:1" in text.split("\n\n")[-1].replace("\n", " ")
