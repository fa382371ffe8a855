import importlib.util

import pytest
import torch
from harness import program

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torchvision"), reason="needs torchvision"
)


@program("sim", "npu")
def test_models_operators_and_tensor_types():
    import torchvision.tv_tensors

    model, image = torchvision.models.resnet18().eval(), torch.randn(1, 3, 32, 32)
    expected = model(image)
    torch.testing.assert_close(model.cuda()(image.cuda()).cpu(), expected)
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]], device="cuda")
    kept = torchvision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]).cuda(), 0.5)
    assert kept.is_cuda and kept.tolist() == [0, 2]
    features = image.cuda().requires_grad_()
    torchvision.ops.roi_align(features, [boxes], 2).sum().backward()
    assert features.grad.is_cuda and features.grad.any()
    typed = torchvision.tv_tensors.BoundingBoxes(boxes.cpu(), format="XYXY", canvas_size=(9, 9))
    assert type(typed.to("cuda")) is type(typed) and typed.to("cuda").is_cuda
    # torchvision keeps the type through a short list of methods, which has `to` and not `cuda`.
    assert type(typed.cuda()) is torch.Tensor and typed.cuda().is_cuda
