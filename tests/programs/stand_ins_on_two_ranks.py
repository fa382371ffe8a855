"""apex's data parallelism and flash_attn's split loss, against one process that has everything."""

import copy

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from apex import parallel
from flash_attn.losses.cross_entropy import CrossEntropyLoss
from torch import nn


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4), nn.Conv1d(4, 2, 1))


def main(rank):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", rank=rank, world_size=2)
    whole, own = network(0), parallel.convert_syncbn_model(network(rank)).cuda()
    own.register_parameter("unused", nn.Parameter(torch.zeros(1, device="cuda")))
    model = parallel.DistributedDataParallel(own, message_size=8, gradient_predivide_factor=2.0)
    torch.manual_seed(2)
    for batch in torch.randn(2, 4, 3, 5):
        whole(batch).square().mean().backward()
        model(batch.chunk(2)[rank].cuda()).square().mean().backward()
    for name, param in whole.named_parameters():
        torch.testing.assert_close(own.get_parameter(name).grad.cpu(), param.grad)
    torch.testing.assert_close(own[1].running_var.cpu(), whole[1].running_var)
    assert own.unused.grad is None

    alone = copy.deepcopy(whole[0]).cuda()
    alone.bias.grad = torch.full_like(alone.bias, rank)
    parallel.Reducer(alone).reduce()
    assert alone.bias.grad.tolist() == [0.5] * 4

    logits, labels = torch.randn(4, 10, requires_grad=True), torch.tensor([1, 7, -100, 4])
    want = nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
    share = logits.detach().chunk(2, 1)[rank].cuda().requires_grad_()
    loss = CrossEntropyLoss(label_smoothing=0.1, process_group=dist.group.WORLD)(
        share, labels.cuda()
    )
    loss.backward(), want.backward()
    torch.testing.assert_close(
        (loss.cpu(), share.grad.cpu()), (want, logits.grad.chunk(2, 1)[rank])
    )
    print(f"result: rank {rank} agrees\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.start_processes(main, nprocs=2, start_method="fork")
