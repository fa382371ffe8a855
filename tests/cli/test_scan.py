import json
import os
import sys

import pytest
from harness import ROOT, python

from cudashim._cli import scan as command

PROGRAM = '''"""Mentions nvidia-smi and café, harmlessly."""
import subprocess
import torch as t
import torch.backends.cudnn as cudnn
from torch.cuda import temperature as heat
from torch.legacy import nn
import apex
try:
    import flash_attn
except ImportError:
    flash_attn = None
cudnn.benchmark = True
subprocess.run(["nvidia-smi", "-L"])
x = t.zeros(1, dtype=t.float64, device=t.device(0))
t.utils.cpp_extension.load("k", ["k.cu"])
if hasattr(t, "solve_all"):
    t.solve_all()
import torch_npu
'''
EXPECTED = [
    (5, "blocker", "torch.cuda.temperature is unsupported"),
    (6, "blocker", "torch.legacy does not exist"),
    (7, "blocker", "apex is a CUDA-only package"),
    (9, "difference", "flash_attn is a CUDA-only package (guarded)"),
    (12, "note", "torch.backends.cudnn.benchmark is ignored"),
    (13, "blocker", "calls nvidia-smi"),
    (14, "difference", "npu has no float64"),
    (15, "blocker", "a CUDA extension"),
    (17, "difference", "torch.solve_all does not exist"),
    (18, "difference", "this code knows npu itself"),
]


@pytest.fixture
def scan(capsys):
    def call(path, *options, backend="npu"):
        with pytest.raises(SystemExit) as stop:
            command.main([str(path), "--backend", backend, *options])
        output = capsys.readouterr().out
        return stop.value.code, json.loads(output) if "--json" in options else output

    return call


def check(findings, expected):
    found = sorted((finding["line"], finding["what"], finding["severity"]) for finding in findings)
    assert len(found) == len(expected), found
    for (line, what, severity), wanted in zip(found, expected, strict=True):
        assert (line, severity) == wanted[:2] and what.startswith(wanted[2]), found


@pytest.mark.parametrize(
    "saved",
    [
        PROGRAM.encode(),
        PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"),
        PROGRAM.replace("\n", "\r").encode(),
        PROGRAM.encode("utf-16"),
        PROGRAM.encode("cp1252"),
    ],
    ids=["plain", "bom-crlf", "cr", "utf-16", "cp1252"],
)
def test_findings_however_the_file_was_saved(scan, tmp_path, saved):
    (tmp_path / "train.py").write_bytes(saved)
    status, report = scan(tmp_path, "--json")
    assert (status, report["version"], report["verdict"]) == (1, 1, "blocked")
    check(report["findings"], EXPECTED)


def test_notebooks_and_launchers(scan, tmp_path):
    sources = [
        "%matplotlib inline\nimport torch as t\n!nvidia-smi",
        "%%time\nif t:\n    %time t.cuda.temperature()",
        "%%bash\nnvcc k.cu",
    ]
    cells = [
        {"cell_type": "markdown", "source": "import apex"},
        *({"cell_type": "code", "source": s} for s in sources),
    ]
    (tmp_path / "demo.ipynb").write_text(json.dumps({"cells": cells}))
    (tmp_path / "launch").write_text(
        "#!/bin/bash\n# nvidia-smi\nCUDA_VISIBLE_DEVICES=1,0 python a.py\npip install flash-attn\n"
    )
    (tmp_path / "kernel.cu").write_text("")
    places = [(f["file"], f["cell"], f["line"]) for f in scan(tmp_path, "--json")[1]["findings"]]
    assert places == [
        *(("demo.ipynb", cell, line) for cell, line in ((2, 3), (3, 3), (4, 2))),
        *((file, None, line) for file, line in (("kernel.cu", 1), ("launch", 4), ("launch", 3))),
    ]


def test_awkward_files_are_findings_and_the_scan_goes_on(scan, tmp_path):
    files = {
        "a_old.py": "x = 1\nx.cuda(async=True)",
        "b_two.py": "print 'hi'",
        "c_big.py": "#" * (3 << 20),
        "d_deep.py": "import torch\nx = " + "-" * 100_000 + "1",
        "e_bad.ipynb": "[" * 100_000,
        "f_\x1b[2J.py": "import apex",
        "g_null.py": "\0\1\2import torch",
        "env/pyvenv.cfg": "",
        "env/lib.py": "import apex",
        ".git/hook.py": "import apex",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self.py").symlink_to("self.py")
    os.mkfifo(tmp_path / "pipe.py")
    found = {
        finding["file"][0]: finding["what"] for finding in scan(tmp_path, "--json")[1]["findings"]
    }
    assert (
        sorted(found) == list("abcdefg")
        and "cudashim serves it" in found["a"]
        and "2 MiB" in found["c"]
        and "nested" in found["d"]
    )
    text = scan(tmp_path)[1]
    assert "\x1b" not in text and "\\x1b[2J" in text and max(map(len, text.splitlines())) <= 80


def test_names_that_extensions_register_are_not_missing(scan, tmp_path):
    (tmp_path / "loads.py").write_text(
        "import torch\ntorch.classes.mine.Queue()\ntorch.ops.mine.push.default()\n"
    )
    assert scan(tmp_path)[0] == 0


def test_a_variable_may_hide_an_import(scan, tmp_path):
    (tmp_path / "hides.py").write_text(
        "from torch.utils import data\ndef show(data):\n    print(data.read())\n"
    )
    assert scan(tmp_path)[0] == 0


def test_a_large_tree_is_scanned_whole_and_in_order(tmp_path):
    names = [f"{n:03}.py" for n in range(400)]
    for name in names:
        (tmp_path / name).write_text("import apex\n")
    done = python("-m", "cudashim", "scan", tmp_path, "--backend", "npu", "--json", check=False)
    assert [
        finding["file"] for finding in json.loads(done.stdout)["findings"]
    ] == names and not done.stderr


def test_the_verdict_depends_on_the_backend(scan, tmp_path):
    (tmp_path / "a.py").write_text("from torch.cuda import *\nprint(utilization())")
    assert [scan(tmp_path, backend=backend)[0] for backend in ("npu", "mps")] == [0, 1]
    (tmp_path / "a.py").write_text("import torch\nassert torch.ones(1).cuda().is_cuda")
    assert scan(tmp_path, "--json", backend="cpu")[1]["verdict"] == "runs"
    (tmp_path / "a.py").write_text((ROOT / "examples/train.py").read_text())
    assert scan(tmp_path, "--json")[1]["verdict"] == "runs"


@pytest.mark.parametrize("arguments", [["missing"], [".", "--backend", "nonesuch"], ["docs"], []])
def test_a_wrong_call(arguments):
    done = python("-m", "cudashim", "scan", *arguments, cwd=ROOT, check=False)
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr


def scanned(scan, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return scan(tmp_path, "--json")[1]["findings"]


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.sh", "pip install torch \\\n  flash-attn \\\n  apex", [2, 3]),
        ("a.sh", "python -m pip -q install \"flash-attn>=2\" 'xformers'; echo apex", [1, 1]),
        ("a.sh", "pip install git+https://example.org/NVIDIA/apex.git\nconda install cupy=13", [1, 2]),
        ("a.sh", "echo \"pip install apex; nvidia-smi\"\necho \"$(nvidia-smi)\"", [2]),
        ("a.sh", "cat <<EOF\npip install apex\nEOF\nx=\"" + "$(a) " * 99 + "\npip install apex", [5]),
        ("requirements.txt", "torch\n# apex\nflash_attn \\\n ==2.5\ncupy-cuda12x", [3, 5]),
    ],
)  # fmt: skip
def test_installs_however_they_are_spelt(scan, tmp_path, name, text, lines):
    found = scanned(scan, tmp_path, name, text)
    assert [(each["line"], each["severity"]) for each in found] == [(n, "blocker") for n in lines]


TRY = "import sys\ntry:\n    import apex\nexcept ImportError:\n    "


@pytest.mark.parametrize(
    ("name", "text", "promise"),
    [
        ("a.py", TRY + "sys.exit()", None),
        ("a.py", TRY + "print('no')\n    exit(1)", None),
        ("a.py", TRY + "if strict:\n        raise", "cannot tell"),
        ("a.py", TRY + "die('no')", "cannot tell"),
        ("a.py", TRY + "print('slow')", "fallback will run"),
        ("a.py", "if args.conversion:\n    import apex", None),
        ("a.py", "if cudaVersion > 11:\n    import apex", "cannot tell"),
        ("a.sh", "nvidia-smi || exit 1", None),
        ("a.sh", "command -v nvcc >/dev/null || { echo no; exit 1; }", None),
        ("a.sh", "true || false; nvidia-smi", None),
        ("a.sh", "nvidia-smi || give_up", "cannot tell"),
        ("a.sh", "if which nvidia-smi; then nvidia-smi -L; fi", "cannot tell"),
        ("a.sh", "nvidia-smi | head || true", "fallback will run"),
        ("a.sh", "N=$(nvidia-smi -L || echo 0)", "fallback will run"),
    ],
)
def test_a_fallback_is_promised_only_where_there_is_one(scan, tmp_path, name, text, promise):
    (finding,) = scanned(scan, tmp_path, name, text)
    assert finding["severity"] == ("difference" if promise else "blocker")
    assert (promise or "") in finding["advice"]


def test_linked_folders_are_read_once_and_resource_forks_never(scan, tmp_path):
    for name in ("outside/a.py", "root/real/b.py", "beside.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("import apex")
    for link, target in {"linked": "../outside", "again": "real", "up": ".."}.items():
        (tmp_path / "root" / link).symlink_to(target)
    (tmp_path / "root/._b.py").write_bytes(b"\0\5\26\7Mac OS X")
    found = scan(tmp_path / "root", "--json")[1]["findings"]
    assert [each["file"] for each in found] == ["real/b.py", "linked/a.py"]


def test_cells_that_only_ipython_accepts(scan, tmp_path):
    sources = [
        "cd /content/repo",
        "  import torch\n  torch.cuda.temperature()",
        "pip install -q \\\n  apex",
        "run train.py --fast\nls = 1\nfor cat in ls:\n    mkdir out 2",
        ">>> if True:\n...     x = 1",
    ]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    found = scanned(scan, tmp_path, "a.ipynb", json.dumps({"cells": cells}))
    assert [(each["cell"], each["line"]) for each in found] == [(2, 2), (3, 2)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_that_exhausts_memory_is_skipped(tmp_path):
    (tmp_path / "a.ipynb").write_text('{"cells": [], "x": [' + "[]," * 12_000_000 + "0]}")
    (tmp_path / "b.py").write_text("import torch\ntorch.ones(1).double()")
    program = """if True:
        import resource, sys, torch
        from cudashim._cli import scan
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), -1))
        scan.main([sys.argv[1], "--backend", "npu"])
    """
    done = python("-c", program, tmp_path)
    assert "not enough memory" in done.stdout and "b.py:2" in done.stdout and not done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_largest_files_take_little_memory(tmp_path):
    cell = {"cell_type": "code", "outputs": [{"data": "A" * 45_000_000}], "source": "import cupy"}
    for name, text in {
        "numbers.py": "TABLE = [\n" + "1," * 900_000 + "\n]\nimport cupy",
        "rows.py": "TABLE = {" + "'k':[Row(1,-2.0)],\n" * 90_000 + "}\nimport cupy",
        "statements.py": "x=a+1\n" * 60_000 + "@wrap\ndef f():\n    pass\nimport cupy",
        "pictures.ipynb": json.dumps({"cells": [cell]}, indent=1),
    }.items():
        (tmp_path / name).write_text(text)
    program = """if True:
        import atexit, sys
        from cudashim._cli import scan
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        from cudashim import _patches
        _patches.all_records()
        before = peak()
        atexit.register(lambda: print(before, peak(), file=sys.stderr))
        scan.main([sys.argv[1], "--backend", "npu", "--json"])
    """
    done = python("-c", program, tmp_path, check=False)
    found = {each["file"]: each["line"] for each in json.loads(done.stdout)["findings"]}
    assert found == {
        "numbers.py": 4,
        "rows.py": 90_002,
        "statements.py": 60_004,
        "pictures.ipynb": 1,
    }
    before, after = map(int, done.stderr.split()[-2:])
    assert after - before < 60, (before, after)  # megabytes, on top of torch's own
