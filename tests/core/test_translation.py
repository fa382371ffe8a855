"""Property and differential tests. All are seeded."""

import contextlib
import copy
import io
import random

import numpy as np
import torch
from harness import program
from hypothesis import given, settings
from hypothesis import strategies as st

import cudashim


@program()
def test_any_spelling_maps_or_fails_as_torchs_does():
    pieces = st.sampled_from(
        ["cuda", "cpu", "meta", "CUDA", ":", "0", "1", "01", "-1", " ", "x", ","]
    )

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(st.lists(pieces, max_size=4).map("".join))
    def check(spelling):
        try:
            expected = torch.device(spelling)
        except RuntimeError as error:
            expected = error
        for place in (lambda: torch.empty(1, device=spelling), lambda: torch.empty(1).to(spelling)):
            try:
                got = place()
            except RuntimeError as error:
                assert str(error) == str(expected) or (
                    expected.index > 1 and "ordinal" in str(error)
                )
            else:
                assert got.device.type == expected.type
                if expected.type == "cuda":
                    assert cudashim.real_device(got) == torch.device("sim", expected.index or 0)

    check()


@program()
def test_no_other_argument_changes():
    @settings(max_examples=100, derandomize=True, database=None, deadline=None)
    @given(
        st.sampled_from(["cuda", "cuda:1", 0, torch.device("cuda")]),
        st.sampled_from([torch.float16, torch.float64, torch.int8, torch.bool]),
        st.sampled_from([torch.channels_last, torch.contiguous_format]),
        st.booleans(),
        st.integers(0, 1),
    )
    def check(device, dtype, layout, flag, number):
        source = torch.rand(2, 3, 2, 2)
        for call in (
            lambda d: source.to(d, dtype, flag, memory_format=layout),
            lambda d: source.to(device=d, dtype=dtype, copy=flag, memory_format=layout),
            lambda d: torch.full_like(source, number, dtype=dtype, device=d, memory_format=layout),
            lambda d: torch.ones(number, number, device=d, requires_grad=flag),
        ):
            got, expected = call(device), call("cpu")
            assert (got.dtype, got.stride(), got.requires_grad) == (
                expected.dtype,
                expected.stride(),
                expected.requires_grad,
            )
            assert got.tolist() == expected.tolist()

    check()


@program()
def test_random_programs_agree_with_a_model_of_cudas_copies():
    for seed in range(40):
        rng = random.Random(seed)
        # Each entry: the tensor, the model's array, and the side.
        pool = [
            (torch.zeros(3), np.zeros(3), "cpu"),
            (torch.ones(3, device="cuda"), np.ones(3), "cuda:0"),
        ]
        for _ in range(60):
            tensor, array, side = rng.choice(pool)
            step = rng.choice(["move", "move", "compute", "update", "view", "reload"])
            if step == "move":
                target = rng.choice(["cpu", "cuda:0", "cuda:1"])
                moved = rng.choice(
                    [tensor.to, lambda d, t=tensor: t.cpu() if d == "cpu" else t.cuda(d)]
                )(target)
                pool.append((moved, array if target == side else array.copy(), target))
            elif step == "compute":
                pool.append((tensor + 2, array + 2, side))
            elif step == "update":
                tensor.add_(1)
                array += 1
            elif step == "view":
                pool.append((tensor[:], array[:], side))
            else:
                buffer = io.BytesIO()
                torch.save(tensor, buffer)
                pool.append((torch.load(io.BytesIO(buffer.getvalue())), array.copy(), side))
        for tensor, array, side in pool:
            assert tensor.tolist() == array.tolist() and str(tensor.device) == side, seed


@program()
def test_real_models_get_the_gradients_of_native_code():
    nn = torch.nn
    models = [
        (nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True), (2, 5, 8)),
        (
            nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout2d(), nn.MaxPool2d(2)),
            (2, 3, 8, 8),
        ),
        (nn.LSTM(4, 4, 2, dropout=0.3), (3, 2, 4)),
    ]

    def gradients(model, batch, device, view):
        with view:
            torch.manual_seed(1)
            model = copy.deepcopy(model).to(device)
            output = checkpoint_of(model, batch.to(device))
            output.square().sum().backward()
            return [parameter.grad.tolist() for parameter in model.parameters()]

    def checkpoint_of(model, batch):
        output = torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False)
        return output[0] if isinstance(output, tuple) else output

    real = cudashim.real_device("cuda:0")
    for model, shape in models:
        batch = torch.randn(shape)
        assert gradients(model, batch, "cuda", contextlib.nullcontext()) == gradients(
            model, batch, real, cudashim.native()
        )
