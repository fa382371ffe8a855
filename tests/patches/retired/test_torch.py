"""torch's retired interfaces mean what they meant."""

import os
import sys

import pytest
import torch
import torch.nn.functional as F
from harness import program


@program("cpu", OLD_ANSWERS=os.path.dirname(__file__))
def test_values_shapes_and_gradients_are_a_real_old_torchs():
    sys.path.append(os.environ["OLD_ANSWERS"])
    import old_answers

    import cudashim

    cudashim.install(report_file="report.json")
    kernels, wrong, count = cudashim.report()["kernels"], {}, 0
    for spelling, old in old_answers.recorded():
        ours = old_answers.answer(spelling, "cuda", differentiable=old.get("differentiable", []))
        if torch.__version__ < "2.7" and "lr_scheduler" in spelling:
            ours["printed"] = old["printed"]  # it still takes `verbose`, and prints nothing
        wrong[spelling] = list(old_answers.differences(ours, old, 1e-6))
        count += "gradients" in old
    assert {spelling: found[:3] for spelling, found in wrong.items() if found} == {}
    assert len(wrong) > 100 and count > 60
    assert cudashim.report()["kernels"] > kernels + 1000


@program("cpu", "npu")
def test_a_restored_view_shares_its_memory():
    def transposed():
        return torch.arange(12.0, device="cuda").view(3, 4).t() + 0

    whole = transposed()
    row, detached = whole[1], whole.data
    flat = whole[1:3].view(-1)
    flat.zero_()
    assert whole[:, 1].tolist() == [4, 0, 0, 7] and row.tolist() == [0, 0, 0]
    detached[2] = 5
    assert flat.tolist() == [0, 0, 0, 5, 5, 5] and flat.is_cuda and whole.is_contiguous()
    assert transposed().view_as(torch.empty(12))[1] == 4

    # An alias that is out of reach would be left behind, and a parameter's layout was chosen.
    held = {"alias": (kept := transposed())[0]}
    array = torch.ones(3, 4).numpy()
    for refused in (kept, torch.nn.Parameter(transposed()), torch.from_numpy(array.T)):
        with pytest.raises(RuntimeError, match="not compatible"):
            refused.view(-1)
    held["alias"].fill_(9)
    assert kept[0, 0] == 9 and not kept.is_contiguous()
    whole = transposed()
    with pytest.raises(RuntimeError, match="not compatible"):
        whole[:, :2].view(-1)  # which never was contiguous
    assert not whole.is_contiguous()


@program("cpu")
def test_a_restored_view_has_the_gradients_of_a_reshape():
    from torch.utils.checkpoint import checkpoint

    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(inplace=True)
    ).cuda()
    images = torch.randn(2, 6, 6, 3, device="cuda").permute(0, 3, 1, 2)
    weights = torch.randn(2, 48, device="cuda")

    def gradients(flatten, run):
        def forward(images):
            features = layers(images)
            assert not features.is_contiguous()
            side = F.max_pool2d(features, 2).sum()
            return (flatten(features[:, 1:]) * weights).sum() + side

        return torch.autograd.grad(run(forward), list(layers.parameters()))

    expected = gradients(lambda x: x.reshape(2, -1), lambda f: f(images))
    for run in (lambda f: f(images), lambda f: checkpoint(f, images, use_reentrant=False)):
        torch.testing.assert_close(gradients(lambda x: x.view(2, -1), run), expected)


@program("cpu", "npu")
def test_indices_and_lengths_may_be_on_the_gpu():
    host, keep = torch.arange(6.0).view(2, 3).requires_grad_(), torch.tensor([2, 0]).cuda()
    picked = host[:, keep]
    picked.sum().backward()
    assert picked.tolist() == [[2, 0], [5, 3]] and not picked.is_cuda
    assert host.grad.tolist() == [[1, 0, 1]] * 2
    counts = torch.zeros(3)
    counts[keep] += 1
    counts[torch.tensor([False, True, False]).cuda()] = 7
    assert counts.tolist() == [1, 7, 1] and counts.to("cuda:1")[keep].device.index == 1
    packed = torch.nn.utils.rnn.pack_padded_sequence(
        torch.ones(3, 2).cuda(), keep + 1, enforce_sorted=False
    )
    assert packed.batch_sizes.tolist() == [2, 1, 1] and packed.data.is_cuda


@program("cpu")
def test_loaders_and_samplers():
    from torch.utils import data

    class Backwards(data.Sampler):
        def __init__(self, source):
            super().__init__(source)
            self.count = len(source)

        def __iter__(self):
            return reversed(range(self.count))

    class Mixin:
        def __init__(self, name):
            self.name = name

    class Cooperating(data.Sampler, Mixin):
        pass

    rows = [0, 1, 2]
    assert iter(data.DataLoader(rows, 3, sampler=Backwards(rows))).next().tolist() == [2, 1, 0]
    assert torch.__version__ < "2.10" or Cooperating("kept").name == "kept"
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    assert sorted(next(iter(data.DataLoader(rows, 3, shuffle=True))).tolist()) == rows
    with pytest.raises(RuntimeError, match="generator"):
        torch.randperm(3, generator=torch.Generator())


@program("cpu")
def test_part_of_a_parameter_is_set_only_if_no_gradient_is_lost():
    bias, other = torch.nn.Parameter(torch.zeros(4).cuda()), torch.ones(2, requires_grad=True)
    bias.view(2, 2)[:, 0] += 3
    (bias * bias).sum().backward()
    assert bias.is_leaf and bias.grad.tolist() == [6, 0, 6, 0]
    with pytest.raises(RuntimeError, match="leaf Variable"):
        bias[:2] = other.cuda()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        bias.add_(1)  # which always raised


@program("cpu")
def test_every_record_is_served():
    import importlib.util

    from cudashim._patches import retired
    from cudashim._patches.retired import records
    from cudashim._patches.retired.serving import calls

    checked = 0
    for record in retired.all_records():
        module, _, path = record.target.partition(":")
        if isinstance(record, records.Gone) or not importlib.util.find_spec(module.split(".")[0]):
            continue
        found = importlib.import_module(module)
        for part in filter(None, path.split(".")):
            found = getattr(found, part)
        assert not isinstance(record, records.Call) or record in calls.served[record.target]
        checked += 1
    assert checked > 200
