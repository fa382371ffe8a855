"""Old names and arguments of torchvision's transforms and image utilities."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..records import Call, Module, Name, Retired, contents_of, find, given, living_at, moved

_PACKAGE = "torchvision.transforms"
_CLASSES, _FUNCTIONS = f"{_PACKAGE}.transforms", f"{_PACKAGE}.functional"


def _with_old_keywords(
    renamed: dict[str, str], today: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if renamed.keys().isdisjoint(kwargs):
        return NotImplemented
    for old in renamed.keys() & kwargs.keys():
        value = kwargs.pop(old)
        if value is not None:  # which always meant the default
            kwargs[renamed[old]] = int(value) if old == "resample" else value  # False: nearest
    return today(*args, **kwargs)


def _renamed(target: str, removed: str, *through: str, **renamed: str) -> Call:
    spelling = "with " + " or ".join(f"`{old}=`" for old in renamed)
    return Call(target, removed, spelling, functools.partial(_with_old_keywords, renamed), through)


@functools.cache
def _subclass(name: str, base: str) -> Any:
    return living_at(_CLASSES, type(name, (find(f"{_CLASSES}:{base}"),), {}))


def _interpolation_names() -> dict[int, str]:
    filters = "NEAREST BILINEAR BICUBIC LANCZOS HAMMING BOX".split()
    return {find(f"PIL.Image:{name}"): f"PIL.Image.{name}" for name in filters}


def _make_folder(dirpath: str) -> None:
    import os

    os.makedirs(dirpath, exist_ok=True)


_BOTH = {"resample": "interpolation", "fillcolor": "fill"}
RETIRED: list[Retired] = [
    # `save_image` passes its keywords on to `make_grid`.
    _renamed(
        "torchvision.utils:make_grid",
        "torchvision 0.14",
        "torchvision.utils",
        "torch.utils._contextlib",
        range="value_range",
    ),
    _renamed(f"{_FUNCTIONS}:rotate", "torchvision 0.14", resample="interpolation"),
    _renamed(f"{_FUNCTIONS}:affine", "torchvision 0.14", **_BOTH),
    _renamed(f"{_CLASSES}:RandomRotation.__init__", "torchvision 0.14", resample="interpolation"),
    _renamed(f"{_CLASSES}:RandomAffine.__init__", "torchvision 0.14", **_BOTH),
    *(
        Name(f"{home}:{name}", "torchvision 0.12", functools.partial(_subclass, name, base))
        for name, base in (("Scale", "Resize"), ("RandomSizedCrop", "RandomResizedCrop"))
        for home in (_PACKAGE, _CLASSES)
    ),
    moved(f"{_FUNCTIONS}:scale", "torchvision 0.12", f"{_FUNCTIONS}:resize"),
    moved(f"{_FUNCTIONS}:_get_image_size", "torchvision 0.11", f"{_FUNCTIONS}:get_image_size"),
    moved(
        f"{_FUNCTIONS}:_get_image_num_channels",
        "torchvision 0.11",
        f"{_FUNCTIONS}:get_image_num_channels",
    ),
    Name(f"{_CLASSES}:_pil_interpolation_to_str", "torchvision 0.9", _interpolation_names),
    *(
        Module(
            f"{_PACKAGE}.{name}",
            "torchvision 0.17",
            functools.partial(contents_of, f"{_PACKAGE}._{name}"),
        )
        for name in ("functional_tensor", "functional_pil")
    ),
    given("torchvision.datasets.utils:makedir_exist_ok", "torchvision 0.6", _make_folder),
]
