"""Notice a library that was built for the host when it loads, and connect it to the shim."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from cudashim._core import devices, ledger, private

from ..host_kernels import account

_adopted: dict[str, object] = {}  # a library's path: its Runtime


def watch_loading() -> None:
    exec_module, load_library = ExtensionFileLoader.exec_module, type(torch.ops).load_library

    @functools.wraps(exec_module)
    def exec_and_adopt(loader: Any, module: ModuleType) -> None:
        exec_module(loader, module)
        if _adopt(loader.path, module.__name__):
            _wrap_members(module, module.__name__)

    @functools.wraps(load_library)
    def load_and_adopt(ops: Any, path: Any) -> None:
        load_library(ops, path)
        _adopt(os.path.realpath(path), os.path.basename(path))

    ledger.set_attribute(ExtensionFileLoader, "exec_module", exec_and_adopt)
    ledger.set_attribute(type(torch.ops), "load_library", load_and_adopt)


def _adopt(path: str, name: str) -> bool:
    try:
        handle = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    if hasattr(handle, "cudashim_adopt_v1"):
        raise ImportError(f"cudashim: an earlier cudashim built {path}. Build or install it again.")
    if not hasattr(handle, "cudashim_adopt_v2"):
        return False
    from .runtime import Runtime

    if path not in _adopted:
        _adopted[path] = Runtime(handle, name)
    return True


def _wrap_members(owner: Any, module: str) -> None:
    """A CUDA device that is passed to a pybind function becomes the backend's."""

    def wrap(function: Callable[..., object] | None) -> Any:
        if function is None:
            return None

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            if any(isinstance(each, (torch.device, list)) for each in (*args, *kwargs.values())):
                args, kwargs = private.tree_map_only(
                    torch.device, devices.translate, (args, kwargs)
                )
            return function(*args, **kwargs)

        return account.never_traced(call)

    for name, member in list(vars(owner).items()):
        if isinstance(member, BuiltinFunctionType) and isinstance(owner, ModuleType):
            setattr(owner, name, _as_function(wrap(member)))
        elif isinstance(member, ModuleType) and member.__name__ == f"{owner.__name__}.{name}":
            _wrap_members(member, member.__name__)
        elif isinstance(member, type) and member.__module__ == module:
            if not hasattr(member, "__members__"):  # an enumeration holds no tensors
                _wrap_members(member, module)
        elif type(member).__name__ == "instancemethod" and not name.startswith("_pybind11"):
            setattr(owner, name, wrap(member.__func__))
        elif isinstance(member, staticmethod):
            setattr(owner, name, staticmethod(wrap(member.__func__)))
        elif type(member) is property:
            setattr(owner, name, property(wrap(member.fget), wrap(member.fset), doc=member.__doc__))


def _as_function(function: Callable[..., Any]) -> Any:
    """As a built-in function does, it takes no `self` when a program keeps it in a class."""
    return functools.update_wrapper(functools.partial(function), function)
