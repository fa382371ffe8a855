"""LSTM and GRU give the host's outputs and gradients on the GPU."""
import copy

import torch

for kind in (torch.nn.LSTM, torch.nn.GRU):
    host = kind(3, 4, num_layers=2, bidirectional=True)
    gpu = copy.deepcopy(host).cuda()
    steps = torch.randn(5, 2, 3)
    expected, got = host(steps)[0], gpu(steps.cuda())[0]
    expected.sum().backward()
    got.sum().backward()
    assert torch.allclose(got.cpu(), expected, atol=1e-2)
    assert torch.allclose(gpu.weight_hh_l0.grad.cpu(), host.weight_hh_l0.grad, atol=1e-2)
