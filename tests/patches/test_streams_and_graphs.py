import copy
import sys
import time

import pytest
import torch
from harness import program

import cudashim


@program("sim", "npu", "xpu", SIM_CHECK_SYNC="1")
def test_each_way_of_waiting_reaches_the_device_and_a_dropped_one_is_caught():
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()

    def poll(waitable):
        while not waitable.query():
            pass

    for wait in (
        None,
        torch.cuda.synchronize,
        side.synchronize,
        lambda: main.wait_stream(side),
        lambda: main.wait_event(side.record_event()),
        lambda: side.record_event().wait(),
        lambda: side.record_event().synchronize(),
        lambda: poll(side.record_event()),
        lambda: poll(side),
    ):
        with torch.cuda.stream(side):
            x = torch.ones(4, device="cuda")
        if wait is None:
            with pytest.raises(RuntimeError, match="missing synchronization"):
                x.sum()
        else:
            wait()
            assert x.sum().item() == 4


@program("sim", SIM_CHECK_SYNC="1")
def test_an_asynchronous_download_arrives_only_after_a_wait():
    host = torch.zeros(2).pin_memory()
    host.copy_(torch.ones(2, device="cuda"), non_blocking=True)
    assert host.isnan().all()
    torch.cuda.current_stream().synchronize()
    assert host.tolist() == [1, 1]


@program("sim", "mps", "xpu")
def test_streams_nest_and_events_measure_time():
    default, side = torch.cuda.default_stream(), torch.cuda.Stream(priority=-1)
    with side, torch.cuda.stream(None):
        assert torch.cuda.current_stream() == side != default == torch.cuda.default_stream()
        assert isinstance(torch.cuda.current_stream(), torch.cuda.Stream) and side.priority == -1
    assert (
        torch.cuda.current_stream() == default
        and len({default, side, torch.cuda.current_stream()}) == 2
    )
    assert side.device == torch.ones(1).cuda().device
    start, end = torch.cuda.Event(enable_timing=True, blocking=True), torch.cuda.Event(True)
    start.record()
    time.sleep(0.02)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) >= 19
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(side.record_event())


@program()
def test_a_stream_brings_its_device_along():
    with torch.cuda.stream(torch.cuda.Stream(1)):
        assert torch.ones(1).cuda().device.index == 1 and torch.sim.current_stream(1).stream_id != 0
    assert torch.cuda.current_device() == 0 == torch.sim.current_stream(1).stream_id


@program("sim", "npu")
def test_a_captured_training_step_matches_eager_training():
    torch.manual_seed(0)
    graphed = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)
    ).cuda()
    eager, batch = copy.deepcopy(graphed), torch.randn(8, 3, device="cuda")
    optimizers = [
        torch.optim.Adam(model.parameters(), capturable=True) for model in (graphed, eager)
    ]

    def step(model, optimizer):
        optimizer.zero_grad(set_to_none=True)
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    step(graphed, optimizers[0])
    step(eager, optimizers[1])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, torch.cuda.graph_pool_handle(), None, "global"):
        assert torch.cuda.is_current_stream_capturing()
        loss = step(graphed, optimizers[0])
    for _ in range(3):
        batch.normal_()
        graph.replay()
        assert loss.item() == step(eager, optimizers[1]).item()
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=0, atol=0)
    if cudashim.active_backend().name == "npu":
        assert sys.modules["torch_npu"].calls.count("replay") == 3


@program()
def test_replay_draws_new_numbers_and_capture_refuses_to_read():
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="without a preceding"):
        graph.replay()
    with torch.cuda.graph(graph):
        noise = torch.rand(4, device="cuda")
    draws = [graph.replay() or noise.tolist() for _ in range(2)]
    assert draws[0] != draws[1]
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        noise.sum().item()
    assert not torch.cuda.is_current_stream_capturing()
