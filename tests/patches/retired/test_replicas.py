"""A module under DataParallel asks for its first parameter, as programs did before torch 1.5."""

import pytest
import torch
from harness import program

import cudashim


@program("sim")
def test_next_gives_the_replicas_own_copy_and_a_loop_is_as_today():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def forward(self, x):
            assert next(self.parameters()) is self.layer.weight
            assert next(self.parameters()).device == x.device
            assert list(self.parameters()) == []
            assert next(self.parameters(recurse=False), None) is None
            with cudashim.native(), pytest.raises(StopIteration):
                next(self.parameters())
            return self.layer(x)

    original = torch.nn.Module.parameters
    model = torch.nn.DataParallel(Model().cuda())
    model(torch.ones(4, 2)).sum().backward()
    assert next(model.parameters()).grad.tolist() == [[4, 4]]
    assert len(list(torch.nn.Module.parameters(model))) == 2
    cudashim.uninstall()
    assert torch.nn.Module.parameters is original


@program("sim")
def test_a_batch_split_along_its_second_dimension_can_be_viewed():
    class Model(torch.nn.Module):
        def forward(self, x):
            flat = x.view(-1)
            assert flat.data_ptr() == x.data_ptr()
            return (flat * flat).view(x.shape)

    batch = torch.arange(12.0).view(3, 4).cuda().requires_grad_()
    result = torch.nn.DataParallel(Model(), dim=1)(batch)
    result.sum().backward()
    assert torch.equal(result, batch**2) and torch.equal(batch.grad, 2 * batch)
    with pytest.raises(RuntimeError, match="view size"):
        batch[:, :2].view(-1)
