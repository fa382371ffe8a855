"""A report replaces only an earlier report, and says whether its run got to the end."""

import json
import signal

import pytest
from harness import environment, python, run

from cudashim._core import output, report

EARLIER = {
    "version": 1,
    "backend": "cpu",
    "complete": True,
    "processes": 0,
    "kernels": None,
    "calls": [],
}


def run_with_report(folder, name, code):
    arguments = ["-m", "cudashim.run", "--backend", "cpu", "--report-file", name, "-c", code]
    return python(*arguments, cwd=folder, check=False, env=environment(TMPDIR=folder))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.py", b"print('my work')\n"),
        ("__init__.py", b""),
        ("config.json", b'{"version": 1, "backend": "nccl"}'),
        ("list.json", json.dumps(list(EARLIER)).encode()),
        ("weights.pt", b"PK\x03\x04\xff\xfe"),
    ],
)
def test_somebody_elses_file_is_refused_before_the_program_starts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to(name)
    for spelling in (name, "link") if content else (name,):
        done = run_with_report(tmp_path, spelling, "print('started')")
        assert (done.returncode, done.stdout) == (2, "")
        assert f"{spelling} exists" in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / name).read_bytes() == content


def test_install_and_doctor_refuse_too(tmp_path):
    (tmp_path / "train.py").write_text("work = 1")
    code = "import cudashim\ntry: cudashim.install(report_file='train.py')\nexcept ValueError: print(cudashim.is_installed())"
    assert python("-c", code, cwd=tmp_path).stdout == "False\n"
    done = python(
        "-m", "cudashim", "doctor", "--report-file", "train.py", cwd=tmp_path, check=False
    )
    assert done.returncode == 2 and (tmp_path / "train.py").read_text() == "work = 1"


def test_a_file_that_the_program_makes_under_that_name_is_kept(tmp_path):
    done = run_with_report(tmp_path, "out.json", "open('out.json', 'w').write('[0.93]')")
    assert (tmp_path / "out.json").read_text() == "[0.93]" and "could not be saved" in done.stderr


@pytest.mark.parametrize("earlier", ["", json.dumps(EARLIER)])
@pytest.mark.parametrize("killed", [False, True])
def test_an_earlier_report_is_replaced_and_a_killed_run_is_not_complete(tmp_path, earlier, killed):
    (tmp_path / "report.json").write_text(earlier)
    code = "import os; os.kill(os.getpid(), 15)" if killed else "pass"
    done = run_with_report(tmp_path, "report.json", code)
    assert done.returncode == (-signal.SIGTERM if killed else 0)
    written = json.loads((tmp_path / "report.json").read_text())
    assert (written["complete"], written["backend"]) == (not killed, None)
    assert not list(tmp_path.glob("*.partial"))


def test_a_killed_child_makes_the_report_incomplete(tmp_path):
    source = """
        import os, torch
        if (child := os.fork()) == 0:
            torch.ones(1).cuda()
            os.kill(os.getpid(), 15)
        os.waitpid(child, 0)
    """
    run(source, "--report-file", "report.json", backend="cpu", cwd=tmp_path)
    written = json.loads((tmp_path / "report.json").read_text())
    assert not written["complete"] and written["calls"][0]["call"] == "torch.Tensor.cuda"


def test_a_failed_write_leaves_the_earlier_report(tmp_path, monkeypatch):
    path = tmp_path / "report.json"
    path.write_text(json.dumps(EARLIER))

    def full_disk(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(output.os, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        output.write_json(str(path), {**EARLIER, "backend": "sim"})
    assert json.loads(path.read_text()) == EARLIER and list(tmp_path.iterdir()) == [path]


def test_control_characters_stay_text_in_the_table():
    row = {
        "call": "a\x07",
        "count": 1,
        "fidelity": "direct",
        "reason": "b\x1b[2J",
        "first_use": "\x1b[31m\nx.py:1",
    }
    table = report.as_table({**EARLIER, "calls": [row]})
    assert table.replace("\n", "").isprintable() and r"\x1b[31m\nx.py:1" in table
