"""The harness behind compat_matrix/REPOSITORIES.md."""

import json
import subprocess

import pytest

from compat_matrix.repositories import render, run

PROGRAMS = {
    "starts": "import torch\nassert torch.ones(1).cuda().is_cuda\nimport os\nraise SystemExit('ran')",
    "fails": "raise ValueError('a | <b>')\nif __name__ == '__main__':\n    pass",
}


def checkout(folder, program):
    folder.mkdir()
    (folder / "train.py").write_text(program)
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "a"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return {"name": f"a/{folder.name}", "commit": commit, "entry": "train.py", "held_out": False}


def test_a_failure_that_scan_missed_is_counted_against_it(tmp_path, monkeypatch):
    listed = [checkout(tmp_path / name, program) for name, program in PROGRAMS.items()]
    listing, output = tmp_path / "list.json", tmp_path / "results.json"
    listing.write_text(json.dumps({"version": 1, "repositories": listed}))
    monkeypatch.setattr(run.socket, "if_nameindex", lambda: [(1, "lo")])
    run.main([str(tmp_path), "--list", str(listing), "--output", str(output)])
    page = render.page(run.read(listing), run.read(output))
    assert (
        "**1 of 2 start unmodified**" in page
        and "| All | 2 | 1 | 1 | 1 (50%) | 0 | 1 | 0 |" in page
    )
    assert r"no: train.py:1: ValueError: a \| \<b\>" in page


@pytest.mark.parametrize("interfaces", [["lo"], ["lo", "eth0"]])
def test_it_needs_no_network_and_keeps_other_files(tmp_path, monkeypatch, capsys, interfaces):
    (tmp_path / "notes.json").write_text("[]")
    monkeypatch.setattr(run.socket, "if_nameindex", lambda: list(enumerate(interfaces)))
    with pytest.raises(SystemExit):
        run.main([str(tmp_path), "--output", str(tmp_path / "notes.json")])
    cause = "report usage" if "eth0" in interfaces else "not a version 1 file"
    assert cause in capsys.readouterr().err and (tmp_path / "notes.json").read_text() == "[]"


def test_the_page_is_current():
    assert render.PAGE.read_text(encoding="utf-8") == render.current()
