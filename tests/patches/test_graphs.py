import copy

import pytest
import torch
from harness import program


@program("sim", "npu")
def test_an_optimizer_must_be_capturable():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    for kind in (torch.optim.Adam, torch.optim.RMSprop):
        optimizer = kind([weight])
        optimizer.step()
        with pytest.raises(RuntimeError, match=f"{kind.__name__} but param_groups' capturable"):
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                optimizer.step()
        optimizer.step()


@program()
def test_a_host_scalar_is_frozen_and_a_pinned_source_is_not():
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    host, device, pinned = torch.tensor(2.0), torch.tensor(2.0).cuda(), torch.ones(()).pin_memory()
    uploaded = torch.zeros((), device="cuda")
    with torch.cuda.graph(graph):
        frozen, live = x * host, x * device
        uploaded.copy_(pinned, non_blocking=True)
    for scalar in (host, device, pinned):
        scalar.fill_(5)
    graph.replay()
    assert (frozen.tolist(), live.tolist(), uploaded.item()) == ([2, 2], [5, 5], 5)


@program()
def test_a_capture_uses_up_no_random_numbers():
    x, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()

    def draw():
        return torch.nn.functional.dropout(x) + torch.rand(64, device="cuda")

    torch.manual_seed(1)
    expected = [draw().tolist() for _ in range(2)]
    torch.manual_seed(1)
    with torch.cuda.graph(graph):
        drawn = draw()
    assert [graph.replay() or drawn.tolist() for _ in range(2)] == expected


@program()
def test_a_transformer_layer_replays_under_inference_mode():
    layer = torch.nn.TransformerDecoderLayer(8, 2, 16, batch_first=True).cuda().eval()
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        x, graph = torch.zeros(2, 3, 8, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = layer(x, x).transpose(0, 1).contiguous()
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, layer(x, x).transpose(0, 1), atol=0.03, rtol=0)
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(graph):
            bool(x.any())


@program()
def test_a_blocking_download_is_refused():
    x = torch.ones(2, device="cuda")
    for download in (x.cpu, lambda: torch.empty(2).copy_(x)):
        with pytest.raises(RuntimeError, match="capturing"):
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                download()


@program("sim", "npu")
def test_graphed_callables_train_as_eager_ones_do():
    eager = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).cuda()
    sample, target = torch.randn(8, 3).cuda(), torch.randn(8, 4).cuda()
    graphed, loss = torch.cuda.make_graphed_callables(
        (copy.deepcopy(eager), torch.nn.functional.mse_loss),
        ((sample,), (target.clone().requires_grad_(), target)),
    )
    assert graphed[1].num_batches_tracked == 3 and graphed[0].weight.grad is None
    for batch in torch.randn(3, 8, 3).cuda():
        loss(graphed(batch), target).backward()
        torch.nn.functional.mse_loss(eager(batch), target).backward()
    torch.testing.assert_close(graphed[0].weight.grad, eager[0].weight.grad)
    with torch.autocast("cuda"), pytest.raises(RuntimeError, match="cache_enabled=False"):
        torch.cuda.make_graphed_callables(eager, (sample,))


@program("sim", "npu")
def test_a_capture_begun_by_hand_needs_a_side_stream():
    x, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(keep_graph=True)
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        x += 1
        graph.capture_end()
    graph.instantiate()
    graph.replay()
    assert x.item() == 1


@program()
def test_a_replay_draws_from_the_state_that_the_capture_used():
    default = torch.cuda.default_generators[0]
    usual, other = default.graphsafe_get_state(), default.clone_state().manual_seed(7)

    def draw():
        first = torch.rand(4, device="cuda")
        default.graphsafe_set_state(other)
        second = torch.rand(4, device="cuda")
        default.graphsafe_set_state(usual)
        return torch.stack([first, second, torch.rand(4, device="cuda")])

    torch.cuda.manual_seed(1)
    expected = [draw(), draw()]
    torch.cuda.manual_seed(1)
    other.manual_seed(7)
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(other)
    with torch.cuda.graph(graph):
        drawn = draw()
    for numbers in expected:
        graph.replay()
        assert drawn.equal(numbers)
