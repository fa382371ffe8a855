import functools
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from harness import program

import cudashim


@program("sim", "npu", "musa")
def test_files_from_nvidia_load_in_every_way():
    def as_nvidia_would(save):
        tags = iter(["cuda:1", "cpu"])
        with mock.patch("torch.serialization.location_tag", lambda storage: next(tags)):
            return save({"gpu": torch.arange(3.0), "host": torch.ones(2), "note": "cuda:1"})

    def check(loaded, gpu, host="cpu"):
        assert loaded["gpu"].tolist() == [0, 1, 2] and loaded["note"] == "cuda:1"
        assert [cudashim.real_device(loaded[key]) for key in ("gpu", "host")] == list(
            map(cudashim.real_device, (gpu, host))
        )

    for zipped in (False, True):
        as_nvidia_would(
            lambda content, zipped=zipped: torch.save(
                content, "cuda.pt", _use_new_zipfile_serialization=zipped
            )
        )
        # From 2.16, torch's safe loader refuses the legacy format.
        options = {} if zipped or torch.__version__ < "2.16" else {"weights_only": False}
        load = functools.partial(torch.load, "cuda.pt", **options)
        check(load(), "cuda:1")
        check(load("cpu"), "cpu")
        check(load({"cuda:1": "cuda:0"}), "cuda:0")
        check(load(lambda storage, tag: None), "cuda:1")
        check(load(lambda storage, tag: storage.cuda(1)), "cuda:1", "cuda:1")
        check(load(map_location=torch.device("cuda")), "cuda:0", "cuda:0")
    check(torch.load("cuda.pt", mmap=True), "cuda:1")
    check(
        torch.hub.load_state_dict_from_url(
            Path("cuda.pt").resolve().as_uri(), "hub", progress=False
        ),
        "cuda:1",
    )
    check(pickle.loads(as_nvidia_would(pickle.dumps)), "cuda:1")
    with pytest.raises(RuntimeError, match=r"device_count\(\) is 2"):
        torch.load("cuda.pt", {"cuda:1": "cuda:5"})


@program("npu", "mps", flags=["--float64", "narrow"])
def test_float64_in_a_file_is_narrowed_with_its_values():
    """The legacy format reads its data only after it has built the tensors."""
    wide = torch.arange(1000, dtype=torch.float64)
    with pytest.warns(cudashim.CudaShimWarning, match="float64"):
        for zipped in (False, True):
            with mock.patch("torch.serialization.location_tag", lambda storage: "cuda:0"):
                torch.save(
                    [torch.nn.Parameter(wide), wide[2:5]],
                    "wide.pt",
                    _use_new_zipfile_serialization=zipped,
                )
            whole, part = torch.load("wide.pt", weights_only=zipped)
            assert (
                whole.is_cuda and whole.dtype is torch.float32 and whole.tolist() == wide.tolist()
            )
            part.zero_()
            assert whole[:6].tolist() == [0, 1, 0, 0, 0, 5]


@program("sim", "npu")
def test_weights_only_still_protects():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save([torch.ones(1).cuda(), Trap()], "trap.pt")
    with pytest.raises(pickle.UnpicklingError):
        torch.load("trap.pt")
    assert not os.path.exists("sprung")


@program("sim", "npu")
def test_our_files_open_with_plain_torch():
    model = torch.nn.DataParallel(torch.nn.Linear(2, 2).cuda())
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
    scaler.scale(model(torch.ones(2, 2)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    saved = [
        model,
        optimizer.state_dict(),
        scaler,
        cudashim.real_device(model.module.bias),
        torch.ones,
        torch.cuda.FloatTensor,
    ]
    torch.save(saved, "whole.pt")
    data, backend = Path("whole.pt").read_bytes(), cudashim.active_backend().name
    assert b"cudashim" not in data and (b"cuda:0" in data) == (backend != "cpu")
    assert backend == "cpu" or b"\0" + backend.encode() not in data
    plain = {
        key: value
        for key, value in os.environ.items()
        if "CUDASHIM" not in key and key != "PYTHONPATH"
    }
    code = "import sys, torch; m = torch.load('whole.pt', 'cpu', weights_only=False)[0]; assert 'cudashim' not in sys.modules"
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(m.module.bias.tolist())"], env=plain, text=True
    )
    assert printed == f"{model.module.bias.tolist()}\n"
    assert torch.load("whole.pt", weights_only=False)[0](torch.ones(2, 2)).shape == (2, 2)
    if backend != "cpu":
        buffer = io.BytesIO()
        with cudashim.native():
            torch.save(model.module.bias, buffer)
        assert f"{backend}:0".encode() in buffer.getvalue()


@program()
def test_a_resumed_run_continues_with_the_same_loss():
    def start():
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
        ).cuda()
        return (
            model,
            torch.optim.AdamW(model.parameters(), fused=True),
            torch.amp.GradScaler(growth_interval=2),
        )

    def train(model, optimizer, scaler):
        for _ in range(4):
            with torch.autocast("cuda"):
                loss = model(torch.randn(8, 4, device="cuda")).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            yield loss.item()

    parts = start()
    list(train(*parts))
    torch.save(
        [
            [part.state_dict() for part in parts],
            torch.get_rng_state(),
            torch.cuda.get_rng_state_all(),
        ],
        "run.pt",
    )
    uninterrupted = list(train(*parts))
    parts, (states, host_rng, gpu_rng) = start(), torch.load("run.pt")
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(host_rng)
    torch.cuda.set_rng_state_all(gpu_rng)
    assert list(train(*parts)) == uninterrupted
