"""`cudashim exec`, compared with running the command itself."""

import json
import os
import pty
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from harness import environment, python

EXEC = ["-m", "cudashim", "exec", "--backend", "sim"]
COUNTS_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print("ready", sys.stdin.isatty(), flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)  # in which a forwarded copy would arrive
sys.exit(40 + len(seen))
"""


def start(*command, flags=(), **options):
    process = subprocess.Popen(
        [sys.executable, *EXEC, *map(str, flags), *command],
        env=environment(),
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )
    return process, process.stdout.readline()


def test_every_python_below_a_script_is_shimmed_and_reported_once(tmp_path):
    """The second is another environment's, which has torch but has never heard of cudashim."""
    venv.create(tmp_path / "other", symlinks=True)
    (site,) = (tmp_path / "other").glob("lib/*/site-packages")
    for folder in (Path(path) for path in sys.path if path.endswith("-packages")):
        for entry in folder.iterdir():
            is_ours = "cudashim" in entry.name or entry.name.startswith("wrapt")
            if not is_ours and entry.suffix != ".pth" and not (site / entry.name).exists():
                (site / entry.name).symlink_to(entry)
    (tmp_path / "train.py").write_text(
        "import sys, torch, cudashim\nprint(cudashim.real_device(torch.ones(1).cuda(1)), sys.argv[1])"
    )
    (tmp_path / "train.sh").write_text(
        f'{sys.executable} train.py "$1" && other/bin/python train.py "$(cat)"; exit 7\n'
    )
    (tmp_path / "train.sh").chmod(0o755)  # and no #! line
    flags = ["--report", "--report-file", "report.json"]
    done = python(*EXEC, *flags, "./train.sh", "a b", cwd=tmp_path, input="typed", check=False)
    assert (done.returncode, done.stdout) == (7, "sim:1 a b\nsim:1 typed\n"), done.stderr
    assert done.stderr.count("running CUDA code") == done.stderr.count("cudashim report:") == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["backend"], report["processes"], report["complete"]) == ("sim", 2, True)
    assert {row["call"]: row["count"] for row in report["calls"]}["torch.Tensor.cuda"] == 2


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_exactly_once(send):
    process, _ = start(sys.executable, "-c", COUNTS_SIGNALS, start_new_session=True)
    send(process.pid, signal.SIGINT)
    assert process.wait(60) == 41


def test_the_command_keeps_the_terminal_and_its_ctrl_c():
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    options = {"stdin": terminal, "start_new_session": True, "preexec_fn": take_terminal}
    process, ready = start(sys.executable, "-c", COUNTS_SIGNALS, **options)
    os.write(keyboard, b"\x03")
    assert (ready, process.wait(60)) == ("ready True\n", 41)
    os.close(keyboard), os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_ends_the_command_and_is_not_complete(number, tmp_path):
    flags = ["--report-file", tmp_path / "report.json"]
    process, _ = start("sh", "-c", "echo ready; exec sleep 100", flags=flags)
    process.send_signal(number)
    process.communicate(timeout=60)  # the pipe closes only when the command is gone too
    assert process.returncode == -number
    assert json.loads((tmp_path / "report.json").read_text())["complete"] is False


def test_open_descriptors_and_ignored_signals_are_inherited():
    inner = "sh -c 'kill -HUP $$; cat <&5'"
    script = f"trap '' HUP; echo kept | {sys.executable} {' '.join(EXEC)} {inner} 5<&0"
    done = subprocess.run(["sh", "-c", script], env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "kept\n")


def test_a_child_s_missing_import_is_the_last_line():
    script = f"{sys.executable} -c 'import apex.amp' --hf_token=SECRET; echo 'and more' >&2; exit 3"
    done = python(*EXEC, "--report", "sh", "-c", script, check=False)
    start, _, command = done.stderr.splitlines()[-1].partition(" Run: ")
    assert (done.returncode, start) == (3, "cudashim: apex can be provided.")
    assert command == "cudashim exec --provide apex (the rest as before)"
    assert "SECRET" not in done.stderr


@pytest.mark.parametrize(
    "command, status, message",
    [
        ([], 2, "nothing to run"),
        (["no-such\x1bthing"], 127, r"'no-such\x1bthing'"),
        (["./plain.sh"], 126, "Put `bash` before it"),
        (["./windows.sh"], 127, "CRLF"),
        (["--report-file", "plain.sh", "true"], 2, "left as it is"),
    ],
)
def test_what_cannot_start(command, status, message, tmp_path):
    (tmp_path / "plain.sh").write_text("true\n")
    (tmp_path / "windows.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "windows.sh").chmod(0o755)
    done = python(*EXEC, *command, cwd=tmp_path, check=False)
    assert done.returncode == status and message in done.stderr, done.stderr
