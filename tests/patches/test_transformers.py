"""What transformers is told, and what Trainer saves, on devices that it knows more or less well."""

import os
import sys
import types

import pytest
import torch
from harness import program

pytest.importorskip("transformers")


@program("sim", "npu")
def test_cuda_kernels_are_not_fetched_from_the_hub():
    import transformers.utils.import_utils  # noqa: F401

    knows_the_device = "torch_npu" in sys.modules
    assert os.environ.get("USE_HUB_KERNELS") == (None if knows_the_device else "NO")


@program("npu")
def test_an_older_trainers_random_state_is_saved_as_cuda_and_restored():
    # Before 4.49 Trainer reads the vendor's key itself, and on some devices saves no key at all.
    from cudashim._patches.libraries import transformers as ours

    trainer = types.SimpleNamespace(
        args=types.SimpleNamespace(parallel_mode=types.SimpleNamespace(name="NOT_PARALLEL"))
    )
    ours._save_rng_state(torch.save, trainer, ({"cpu": 0}, "state.pth"), {})
    expected = torch.rand(3, device="cuda")
    assert sorted(torch.load("state.pth")) == ["cpu", "cuda"]
    loaded = ours._load_rng_state(torch.load, trainer, ("state.pth",), {})
    assert torch.equal(torch.rand(3, device="cuda"), expected)
    torch.npu.set_rng_state(loaded["npu"])
    assert torch.equal(torch.rand(3, device="cuda"), expected)
