"""A model made double after its optimizer trains on the GPU with the same numbers as on the host."""
import torch


def train(device):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)).to(device)
    optimizer = torch.optim.Adam(net.parameters())
    net.double()
    x = torch.randn(2, 5, 3).to(device)
    for _ in range(3):
        optimizer.zero_grad()
        net(x.double()).square().mean().backward()
        optimizer.step()
    return net[0].weight


weight = train("cuda")
assert weight.is_cuda and weight.dtype == torch.float64
torch.testing.assert_close(weight.cpu(), train("cpu"), rtol=0, atol=1e-13)
