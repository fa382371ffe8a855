"""torchvision's retired interfaces. CI has no torchvision, so `.ci/versions` is what runs these."""

import importlib.util
import pickle

import pytest
import torch
from harness import program

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torchvision"), reason="no torchvision"
)


@program("cpu")
def test_transforms_and_image_utilities():
    from PIL import Image
    from torchvision import transforms, utils
    from torchvision.transforms import functional
    from torchvision.transforms.functional_tensor import rgb_to_grayscale

    images = torch.linspace(-1, 1, 96).view(2, 3, 4, 4).cuda()
    utils.save_image(images, "old.png", normalize=True, range=(-2, 2))
    utils.save_image(images, "new.png", normalize=True, value_range=(-2, 2))
    image = Image.open("old.png")
    assert image.tobytes() == Image.open("new.png").tobytes() and image.getextrema()[0][1] < 200
    scale = pickle.loads(saved := pickle.dumps(transforms.Scale(4, Image.BICUBIC)))
    assert b"cudashim" not in saved and scale(image).size == (7, 4)
    smooth = transforms.InterpolationMode.BILINEAR
    for old, new in [
        (functional.rotate(image, 30, resample=2), functional.rotate(image, 30, smooth)),
        (transforms.RandomRotation((30, 30), resample=False)(image), functional.rotate(image, 30)),
        (
            transforms.RandomAffine((30, 30), resample=Image.BILINEAR, fillcolor=9)(image),
            functional.affine(image, 30, (0, 0), 1, 0, smooth, fill=9),
        ),
    ]:
        assert old.tobytes() == new.tobytes()
    assert rgb_to_grayscale(images).shape == (2, 1, 4, 4)
    assert torch.jit.script(transforms.RandomRotation(9))(images.cpu()).shape == images.shape


@program("cpu")
def test_models_and_operators():
    from torchvision.models import resnet, utils
    from torchvision.models.inception import model_urls
    from torchvision.ops import misc

    assert utils.load_state_dict_from_url is torch.hub.load_state_dict_from_url
    assert resnet.model_urls["resnet50"].endswith("/resnet50-0676ba61.pth")  # as in 0.12
    assert model_urls["inception_v3_google"].endswith("/inception_v3_google-0cc3c7bd.pth")
    empty = torch.ones(0, 3, 4, 4, device="cuda", requires_grad=True)
    shape = [0, 3, *misc._output_size(2, empty, None, 1.5)]
    result = misc._NewEmptyTensorOp.apply(empty, shape)
    result.sum().backward()
    assert result.shape == (0, 3, 6, 6) and result.is_cuda and empty.grad.shape == empty.shape
