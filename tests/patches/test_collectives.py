from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from harness import ROOT, environment, free_port, program, python, results, warnings_in


def test_two_ranks_talk_as_they_would_over_nccl(tmp_path):
    runner = ("-m", "cudashim.run", "--devices", "2")
    launcher = ("-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1")
    script = ROOT / "tests/programs/two_ranks_talking.py"
    command = (*runner, *launcher, f"--master_port={free_port()}", script)
    done = python(*command, cwd=tmp_path, env=environment())
    assert results(done) == ["the dead peer was noticed"] and not warnings_in(done)


@program("sim", "npu")
def test_nccl_within_one_process():
    from torch.cuda import nccl

    def on_each(*rows):
        return [torch.tensor(row, dtype=torch.float32).cuda(n) for n, row in enumerate(rows)]

    def values(tensors):
        return [tensor.tolist() for tensor in tensors]

    pair, wide, narrow = on_each([1, 2], [3, 5]), on_each([0] * 4, [0] * 4), on_each([0], [0])
    assert nccl.is_available(pair) and nccl.version() >= (2, 10)
    nccl.all_gather(pair, wide)
    nccl.reduce_scatter(pair, narrow)
    assert values(wide) == [[1, 2, 3, 5]] * 2 and values(narrow) == [[4], [7]]
    nccl.reduce(pair, root=1)
    assert values(pair) == [[1, 2], [4, 7]]
    nccl.all_reduce(set(pair), op=1)
    nccl.broadcast(narrow, root=1)
    assert values(pair) == [[4, 14]] * 2 and values(narrow) == [[7], [7]]
    with pytest.raises(TypeError, match="collection of tensors"):
        nccl.all_reduce(pair[0])
    with pytest.raises(RuntimeError, match="same number of elements"):
        nccl.all_reduce([pair[0], narrow[1]])


@program("sim", "npu")
def test_data_parallel_sums_sparse_gradients():
    table = torch.nn.Embedding(4, 1, sparse=True).cuda()
    torch.nn.DataParallel(table)(torch.tensor([0, 2, 2, 3]).cuda()).sum().backward()
    assert table.weight.grad.is_sparse
    assert table.weight.grad.to_dense().flatten().tolist() == [1, 0, 2, 1]
    if not table.weight.is_cpu:
        with pytest.raises(RuntimeError, match=r"on device cuda:0 .* on device: cuda:1"):
            torch.nn.DataParallel(table.cuda(1))(torch.tensor([0, 1]))


@program()
def test_a_wait_takes_a_timeout_and_fsdp_offloads():
    from torch.distributed.fsdp import CPUOffload, FullyShardedDataParallel

    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    x = torch.ones(1, 2, device="cuda")
    assert dist.all_reduce(x, async_op=True).wait(timedelta(seconds=30))
    model = FullyShardedDataParallel(
        torch.nn.Linear(2, 1), device_id=0, cpu_offload=CPUOffload(offload_params=True)
    )
    model(x).sum().backward()
    assert next(model.parameters()).grad.tolist() == [1, 1, 1]
    dist.destroy_process_group()


@program()
def test_comm_refuses_outputs_that_a_copy_would_broadcast_into():
    from torch.cuda import comm

    x, wide = torch.ones(2, 1, device="cuda"), torch.empty(2, 3, device="cuda:1")
    with pytest.raises(RuntimeError, match="same shape as the source"):
        comm.broadcast(x, out=[wide])
    with pytest.raises(RuntimeError, match="index 0 has incorrect shape"):
        comm.scatter(x, out=[wide])
    with pytest.raises(RuntimeError, match="of same length"):
        comm.scatter(x, [0], [1, 1])
    assert comm.broadcast_coalesced([x], [0, 1])[0][0] is x
