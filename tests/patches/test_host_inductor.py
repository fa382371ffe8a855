"""torch.compile on the host device, where Inductor's code runs on aliases of the tensors."""

import copy

import torch
import torch.nn.functional as F
from harness import program


@program("cpu")
def test_a_training_step_is_fused_and_draws_from_the_devices_generator():
    norm, layer = torch.nn.BatchNorm1d(8).cuda(1), torch.nn.Linear(8, 8).cuda(1)
    twins = copy.deepcopy((norm, layer))

    def step(norm, layer, x):
        with torch.autocast("cuda", torch.float16):
            x = F.dropout(layer(x), 0.5).float()
        return (norm(x + torch.randn_like(x)).sin() * torch.arange(8, device=x.device)).sum()

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows in 5, 9:
        x = torch.randn(rows, 8, device="cuda:1")
        results, kernels, host_state = [], [], torch.get_rng_state()
        for function, modules in (step, (norm, layer)), (compiled, twins):
            torch.cuda.manual_seed_all(rows)
            before = torch.sim.kernel_count(1)
            loss = function(*modules, x)
            loss.backward()
            kernels.append(torch.sim.kernel_count(1) - before)
            results.append([loss, modules[0].running_var, modules[1].weight.grad])
        torch.testing.assert_close(*results, atol=0.05, rtol=0.01)
        assert 0 < kernels[1] < kernels[0] and torch.equal(host_state, torch.get_rng_state())


@program("cpu")
def test_writes_and_copies_are_kept_and_a_graph_can_be_captured():
    @torch.compile(fullgraph=True)
    def advance(cache):
        cache[0] += 1
        doubled = cache * 2
        return doubled, doubled.cpu(), cache[1:]

    cache = torch.zeros(3, device="cuda")
    doubled, copied, tail = advance(cache)
    copied += 5
    tail += 7
    assert (cache.tolist(), doubled.tolist(), copied.tolist()) == ([1, 7, 7], [2, 0, 0], [7, 5, 5])
    assert doubled.is_cuda and not copied.is_cuda
    count = torch.compile(lambda: cache[:1].add_(1) * 2, fullgraph=True)
    count()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = count()
    cache.zero_()
    graph.replay()
    graph.replay()
    assert doubled.tolist() == [4]
