"""Launchers on the default backend."""

import pytest
from harness import environment, free_port, python, warnings_in

pytest.importorskip("accelerate")
RANK = """
import os, accelerate, torch
accelerator = accelerate.Accelerator()
total = accelerator.reduce(torch.ones(1, device=accelerator.device), "sum")
os.write(1, f"{total.item()}\\n".encode())
accelerator.end_training()
"""


@pytest.mark.parametrize("devices", [1, 2])
def test_accelerate_launch_starts_the_processes_or_says_how_to(devices, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    options = f"--num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {free_port()}"
    runner = ["-m", "cudashim.run", "--devices", devices, "-m", "accelerate.commands.launch"]
    done = python(*runner, *options.split(), "rank.py", cwd=tmp_path, env=environment())
    assert done.stdout.split() == [f"{devices}.0"] * devices
    assert ["--devices 2" in text for text in warnings_in(done)] == [True] * (devices == 1)
