"""What torchvision's models had before their weights became enumerations."""

from __future__ import annotations

import functools
from typing import Any

from torch import nn

from ..records import Module, Name, Retired, find, living_at, moved

_MODELS = "torchvision.models"
# By module, the keys of its `model_urls`: a model's name, or key=name where the two differ.
_URL_KEYS = {
    "alexnet": "alexnet",
    "densenet": "densenet121 densenet169 densenet201 densenet161",
    "googlenet": "googlenet",
    "inception": "inception_v3_google=inception_v3",
    "mobilenet": "mobilenet_v2",
    "mobilenetv2": "mobilenet_v2",
    "mobilenetv3": "mobilenet_v3_large mobilenet_v3_small",
    "resnet": """resnet18 resnet34 resnet50 resnet101 resnet152 resnext50_32x4d resnext101_32x8d
        wide_resnet50_2 wide_resnet101_2""",
    "shufflenetv2": """shufflenetv2_x0.5=shufflenet_v2_x0_5 shufflenetv2_x1.0=shufflenet_v2_x1_0
        shufflenetv2_x1.5=shufflenet_v2_x1_5 shufflenetv2_x2.0=shufflenet_v2_x2_0""",
    "squeezenet": "squeezenet1_0 squeezenet1_1",
    "vgg": "vgg11 vgg13 vgg16 vgg19 vgg11_bn vgg13_bn vgg16_bn vgg19_bn",
    "detection.faster_rcnn": """fasterrcnn_resnet50_fpn_coco fasterrcnn_mobilenet_v3_large_fpn_coco
        fasterrcnn_mobilenet_v3_large_320_fpn_coco""",
    "detection.keypoint_rcnn": "keypointrcnn_resnet50_fpn_coco",
    "detection.mask_rcnn": "maskrcnn_resnet50_fpn_coco",
    "detection.retinanet": "retinanet_resnet50_fpn_coco",
    "segmentation.deeplabv3": """deeplabv3_resnet50_coco deeplabv3_resnet101_coco
        deeplabv3_mobilenet_v3_large_coco""",
    "segmentation.fcn": "fcn_resnet50_coco fcn_resnet101_coco",
}
_LOAD = "torch.hub:load_state_dict_from_url"


def _model_urls(module: str) -> dict[str, str]:
    """Each model's first weights, which are the ones that `pretrained=True` meant."""
    urls = {}
    for entry in _URL_KEYS[module].split():
        key, _, model = entry.partition("=")
        weights = find(f"{_MODELS}:get_model_weights")(model or key.removesuffix("_coco"))
        urls[key] = next(each.url for each in weights if each.name.endswith("_V1"))
    return urls


@functools.cache
def _conv_bn_relu() -> Any:
    class ConvBNReLU(nn.Sequential):
        def __init__(
            self,
            in_planes: int,
            out_planes: int,
            kernel_size: int = 3,
            stride: int = 1,
            groups: int = 1,
            norm_layer: Any = None,
            activation_layer: Any = None,
            dilation: int = 1,
        ) -> None:
            padding = (kernel_size - 1) // 2 * dilation
            shape = (in_planes, out_planes, kernel_size, stride, padding, dilation, groups)
            super().__init__(
                nn.Conv2d(*shape, bias=False),
                (norm_layer or nn.BatchNorm2d)(out_planes),
                (activation_layer or nn.ReLU6)(inplace=True),
            )
            self.out_channels = out_planes

    return living_at(f"{_MODELS}.mobilenet", ConvBNReLU)


RETIRED: list[Retired] = [
    Module(
        f"{_MODELS}.utils", "torchvision 0.11", lambda: {"load_state_dict_from_url": find(_LOAD)}
    ),
    *(
        Name(
            f"{_MODELS}.{module}:model_urls",
            "torchvision 0.15",
            functools.partial(_model_urls, module),
        )
        for module in _URL_KEYS
    ),
    *(
        moved(f"{_MODELS}.{module}:load_state_dict_from_url", "torchvision 0.13", _LOAD)
        for module in _URL_KEYS
    ),
    *(
        moved(f"{_MODELS}.mobilenet:{name}", "torchvision 0.9", f"{_MODELS}.mobilenetv2:{name}")
        for name in ("InvertedResidual", "_make_divisible")
    ),
    Name(f"{_MODELS}.mobilenet:ConvBNReLU", "torchvision 0.9", _conv_bn_relu),
    *(
        Name(f"{_MODELS}.mobilenetv2:{name}", "torchvision 0.14", _conv_bn_relu)
        for name in ("ConvBNReLU", "ConvBNActivation")
    ),
]
