"""The harness behind compat_matrix/REPOSITORIES.md, on a made-up repository."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
import pytest

from compat_matrix.repositories import judge, render, run
from compat_matrix.repositories.chosen import CHOSEN, RESERVES
from compat_matrix.repositories.row import Row, Step, load

PROGRAM = """import socket, sys, time, torch
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
weight = torch.tensor(float(open("data.txt").read())).cuda()
if "infer" in sys.argv:
    raise ValueError("a | <b>")
for step in range(4):
    weight = weight / 2
    print("loss", weight.item())
torch.save(weight, "last.pt")
print("saved")
time.sleep(600)
"""
ROW = """from compat_matrix.repositories.made_up import write
from compat_matrix.repositories.row import Row, Step
ROW = Row("a/made-up", "COMMIT", (
    Step("train", "python main.py", loss=r"^loss (.*)", writes="last.pt", until="saved"),
    Step("infer", "python main.py infer"),
))
def make_data():
    write("data.txt", "16")
"""


@pytest.fixture
def arguments(tmp_path):
    """A checkout, its row, and a base environment that borrows this one's packages."""
    checkout, base = tmp_path / "made-up", tmp_path / "base"
    checkout.mkdir()
    (checkout / "main.py").write_text(PROGRAM)
    git = ["git", "-C", checkout, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "a"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (tmp_path / "row.py").write_text(ROW.replace("COMMIT", commit))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", base], check=True)
    borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (next(base.glob("lib/*/site-packages")) / "borrow.pth").write_text(borrow)
    (base / "bin/cudashim").write_text(f'#!/bin/sh\nexec {base}/bin/python -m cudashim "$@"\n')
    (base / "bin/cudashim").chmod(0o755)
    folders = {"--base": base, "--rows": tmp_path, "--results": tmp_path, "--work": tmp_path / "w"}
    return [str(tmp_path), *(f"{flag}={folder}" for flag, folder in folders.items())]


def test_a_job_is_run_to_its_stopping_line_which_counts_against_scan(
    arguments, tmp_path, monkeypatch
):
    if subprocess.run("unshare -rn ip link set lo up", shell=True, capture_output=True).returncode:
        pytest.skip("needs unshare and ip")
    built = os.environ.get("CUDASHIM_CACHE_DIR") or Path.home() / ".cache/cudashim"
    monkeypatch.setenv("CUDASHIM_CACHE_DIR", str(built))
    assert run.main(arguments) == 1
    result = render.read(tmp_path / "made-up-cpu.json")
    (train,) = result["steps"]
    assert train["loss"] == [8, 1] and train["kernels"] >= 4
    assert result["baseline"]["step"] == "train" and "main.py:3: " in result["baseline"]["line"]
    assert sorted(os.listdir(tmp_path / "made-up")) == [".git", "main.py"]
    rows = [row for row, _ in load(tmp_path).values()]
    page = render.page(rows, [result])
    assert "**0 of 1 CUDA-only" in page and "| yes | 8 → 1 | has none | **stops** |" in page
    assert r"infer: main.py:5: ValueError: a \| \<b\>" in page and "runs: **wrong**" in page
    assert "**1 of 1 CUDA-only" in render.page(rows, [{**result, "stopped": None}])
    assert "**0 of 0 " in render.page(rows, [{**result, "stopped": None, "baseline": None}])


def test_another_commit_is_refused(arguments, tmp_path, capsys):
    (tmp_path / "row.py").write_text(ROW)
    with pytest.raises(SystemExit):
        run.main(arguments)
    assert "must be a checkout of a/made-up at COMMIT" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("step", "output", "reason"),
    [
        (Step("train", "", loss=r"\S+"), "1 2 3 4", "did not fall"),
        (Step("train", "", loss=r"\S+"), "4 3 nan 1", "not finite"),
        (Step("train", "", loss=r"\S+"), "4 3", "only 2 losses"),
        (Step("train", "", writes="*.pt"), "", "did not write"),
        (Step("resume", "", loss=r"\S+"), "5 1", "back at 5"),
        (Step("resume", "", expect="step 5"), "step 1", "did not print"),
        (Step("infer", "", expect=r"score (\S+)"), "score inf", "not finite"),
    ],
)
def test_a_step_that_only_exits_well_does_not_count(step, output, reason):
    with pytest.raises(judge.Stopped, match=reason):
        judge.check(step, output, [], untrained=4)


@pytest.mark.parametrize("values", [[], [0, 0], [1, numpy.nan]])
def test_a_result_must_be_finite_and_not_constant(tmp_path, values):
    numpy.savez(tmp_path / "result.npz", values)
    with pytest.raises(judge.Stopped, match="result"):
        judge.check(Step("infer", ""), "", [tmp_path / "result.npz"], None)


def test_every_row_was_chosen_beforehand_and_can_fail():
    for row, _ in load().values():
        assert isinstance(row, Row) and row.name in (*CHOSEN, *RESERVES)
        for step in row.steps:
            needs = {
                "prepare": True,
                "train": step.loss and step.writes,
                "resume": step.loss or step.expect,
                "infer": step.writes or step.expect,
            }
            assert needs[step.kind], (row.name, step.kind)


def test_a_table_of_imports_still_opens(tmp_path):
    text = render.table_of_imports(Path(__file__).with_name("data") / "imports-version-1.json")
    assert "| karpathy/nanoGPT | runs | yes |" in text and "| blocked | no: " in text
    (tmp_path / "other.json").write_text(json.dumps([]))
    with pytest.raises(ValueError, match="not a version 1"):
        render.table_of_imports(tmp_path / "other.json")


def test_the_page_is_current():
    assert render.PAGE.read_text(encoding="utf-8") == render.current()
