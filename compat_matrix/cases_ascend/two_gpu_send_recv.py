"""Two ranks pass GPU tensors to each other, singly and in a batch, over the group's CUDA backend."""
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, folder):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{os.path.join(folder, 'store')}", rank=rank, world_size=2)
    assert dist.group.WORLD._get_backend(torch.device("cuda")).rank() == rank
    mine = torch.full((3,), rank + 1.0, device="cuda")
    got = torch.zeros(3, device="cuda")
    dist.all_reduce(got)
    if rank == 0:
        dist.send(mine, 1)
    else:
        dist.recv(got, 0)
        assert got.tolist() == [1.0] * 3
    for request in dist.batch_isend_irecv([dist.P2POp(dist.isend, mine * 10, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]):
        request.wait()
    assert got.tolist() == [20.0 - 10 * rank] * 3
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(work, (folder,), nprocs=2)
