"""Route torch.utils.cpp_extension's CUDA builds to ours.

Private names used, checked on torch 2.13: `_jit_compile` and `_check_cuda_version`.
"""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import wrapt

from cudashim._build import cache
from cudashim._core import ledger, views
from cudashim._core.errors import BuildError
from cudashim._core.wrappers import Args, Kwargs, argument

from . import toolkit
from .build import Extension, build
from .preprocess import CUDA_SUFFIXES

_loaded: dict[str, tuple[Path, Any]] = {}  # by the module's name: its file, and what load returned


def redirect(module: ModuleType) -> None:
    with contextlib.suppress(BuildError):  # a build will say what is wrong with the cache
        ledger.set_attribute(module, "CUDA_HOME", str(toolkit.home()))
    ledger.set_attribute(module, "CUDNN_HOME", None)
    ledger.set_attribute(module, "_check_cuda_version", lambda *compiler: None)
    for name, around in (("_jit_compile", _jit_compile), ("load_inline", _load_inline)):
        ledger.set_attribute(module, name, wrapt.FunctionWrapper(vars(module)[name], around))
    command = vars(module).get("_BUILD_EXTENSION_CLASS") or module.BuildExtension

    def build_extension(self: Any, extension: Any) -> None:
        if "cudart" in extension.libraries or _has_cuda(extension.sources):
            _build_for_setup(self, extension)
        else:
            super(command, self).build_extension(extension)

    ledger.set_attribute(command, "build_extension", build_extension)


def _has_cuda(sources: list[Any]) -> bool:
    return any(os.fspath(source).endswith(CUDA_SUFFIXES) for source in sources)


def _load_inline(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """Every rank writes the same files, and none may read them half written."""
    with cache.workspace("inline-" + cache.digest(argument(args, kwargs, 0, "name"))):
        return wrapped(*args, **kwargs)


def _jit_compile(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    given = inspect.signature(wrapped).bind(*args, **kwargs).arguments
    name, sources = given["name"], [os.fspath(source) for source in given["sources"]]
    if views.in_native_block() or not (given["with_cuda"] or _has_cuda(sources)):
        return wrapped(*args, **kwargs)
    if given["is_standalone"]:
        raise NotImplementedError("cudashim: --provide nvcc builds extensions, not programs.")

    def split(key: str) -> list[str]:
        return shlex.split(" ".join(given[key] or ()))  # torch hands these to a shell

    includes = [f"-I{os.fspath(folder).strip()}" for folder in given["extra_include_paths"] or ()]
    cxx, nvcc = [*includes, *split("extra_cflags")], [*includes, *split("extra_cuda_cflags")]
    extension = Extension(name, sources, cxx, nvcc, split("extra_ldflags"))
    # A name can be loaded only once, so changed sources get a new one, as they do in torch.
    version = 0
    while True:
        library = build(extension, given["verbose"])
        if extension.name not in _loaded:
            result = _load(extension.name, library, given["is_python_module"])
            _loaded[extension.name] = library, result
        if _loaded[extension.name][0] == library:
            return _loaded[extension.name][1]
        version += 1
        extension = extension._replace(name=f"{name}_v{version}")


def _load(name: str, library: Path, is_python_module: bool) -> Any:
    if not is_python_module:
        torch.ops.load_library(str(library))
        return str(library)
    is_free = name not in sys.modules and importlib.util.find_spec(name) is None
    spec = importlib.util.spec_from_file_location(name, library)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if is_free:
        sys.modules[name] = module  # older pybind11 did this, and StyleGAN counts on it
    return module


def _build_for_setup(command: Any, extension: Any) -> None:
    shared = [f"-I{folder}" for folder in (*extension.include_dirs, *command.include_dirs)]
    for name, value in (*(command.define or ()), *extension.define_macros):
        shared.append(f"-D{name}" if value is None else f"-D{name}={value}")
    shared += [f"-U{name}" for name in extension.undef_macros]
    extra = extension.extra_compile_args
    if not isinstance(extra, dict):
        extra = {"cxx": extra, "nvcc": extra}
    from_environment = " ".join(os.environ.get(f"{kind}FLAGS", "") for kind in ("CPP", "CXX"))
    cxx, nvcc = [*shlex.split(from_environment), *extra.get("cxx", [])], extra.get("nvcc", [])
    link = [
        *extension.extra_objects,
        *(f"-L{folder}" for folder in extension.library_dirs),
        *(f"-Wl,-rpath,{folder}" for folder in extension.runtime_library_dirs),
        *(f"-l{library}" for library in extension.libraries),
        *extension.extra_link_args,
    ]
    name = extension.name.rpartition(".")[2]
    sources = [os.fspath(source) for source in extension.sources]
    library = build(Extension(name, sources, [*shared, *cxx], [*shared, *nvcc], link))
    target = Path(command.get_ext_fullpath(extension.name))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # a running program may have the old one mapped
    shutil.copy(library, target)
