"""An emulated graph keeps only the memory that the program can still reach."""

import torch
from harness import program


@program("cpu")
def test_intermediate_results_take_memory_only_during_a_replay():
    def compute(x):
        for _ in range(10):
            x = (x + 1).t().contiguous()
            x[::2].view(torch.int32).bitwise_and_(-256)
            values, places = x.sort(1)
            x = values + places
        return x

    x, graph = torch.zeros(256, 256, device="cuda"), torch.cuda.CUDAGraph()
    before = torch.cuda.memory_allocated()
    with torch.cuda.graph(graph):
        result = compute(x)
    assert torch.cuda.memory_allocated() - before < 3 * x.nbytes
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(result, compute(x))
