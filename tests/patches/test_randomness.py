import copy
import pickle

import pytest
import torch
from harness import program
from torch.utils.checkpoint import checkpoint

import cudashim


@program("sim", "mps", "hpu")
def test_seeds_and_forks():
    def draw():
        return torch.rand(4, device="cuda").tolist()

    torch.manual_seed(5)
    on_gpu, on_host = draw(), torch.rand(4).tolist()
    assert on_gpu != on_host and torch.cuda.initial_seed() == 5
    torch.cuda.default_generators[0].manual_seed(5)
    with torch.random.fork_rng(devices=[0]):
        assert draw() == on_gpu
    assert draw() == on_gpu != draw()
    generator = torch.Generator("cuda").manual_seed(5)
    twins = [
        generator.clone_state(),
        copy.deepcopy(generator),
        pickle.loads(pickle.dumps(generator)),
    ]
    for each in (generator, *twins):
        assert (
            torch.rand(4, device="cuda", generator=each).tolist() == on_gpu
            and each.initial_seed() == 5
        )
    torch.cuda.seed()
    assert draw() != on_gpu
    assert pickle.loads(pickle.dumps(torch.Generator().manual_seed(3))).initial_seed() == 3


@program()
def test_checkpointing_replays_cuda_factories():
    for reentrant in (False, True):
        x = torch.ones(32, device="cuda", requires_grad=True)
        y = checkpoint(
            lambda t: t * torch.rand(32, device="cuda") * torch.rand_like(t),
            x,
            use_reentrant=reentrant,
        )
        state = torch.cuda.get_rng_state()
        y.sum().backward()
        assert torch.equal(x.grad, y) and torch.equal(state, torch.cuda.get_rng_state())


@program("sim", "npu")
def test_a_state_from_nvidia_passes_through():
    state = torch.tensor([7, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0], dtype=torch.uint8)
    torch.cuda.set_rng_state(state)
    assert torch.cuda.initial_seed() == 7 and torch.equal(torch.cuda.get_rng_state(), state)


@program()
def test_a_refused_state_becomes_a_seed_with_a_warning():
    foreign = torch.arange(24, dtype=torch.uint8)
    draws = []
    with pytest.warns(cudashim.CudaShimWarning, match="turned into a seed"):
        for state in (foreign, foreign, foreign + 1):
            torch.cuda.set_rng_state(state)
            draws.append(torch.rand(2, device="cuda").tolist())
    assert draws[0] == draws[1] != draws[2]
    assert (
        torch.rand(2, device="cuda", generator=torch.Generator("cuda").set_state(foreign)).tolist()
        == draws[0]
    )
    with pytest.raises(TypeError):
        torch.cuda.set_rng_state(torch.ones(16))
