"""A script that imports distributions in turn, and writes a line of JSON before and after each.

It stops at the first failure, since a half-imported package would make others fail too. It uses
only the standard library, so as not to import anything on their behalf.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
import traceback
from collections import Counter
from importlib import metadata, util
from pathlib import PurePath
from types import ModuleType

TORCH_WITH_NUMPY = "torch with NumPy"
_NOT_THE_PRODUCT = {"test", "tests", "doc", "docs", "example", "examples", "scripts", "setup"}


def main_module(name: str) -> str | None:
    """The module that has the distribution's name, else its largest package, else its only module.

    Never another lone module: in a project it may be a script that starts training.
    """
    distribution = metadata.distribution(name)
    code = {
        file.parts for file in distribution.files or () if file.suffix in (".py", ".so", ".pyd")
    }
    sizes: Counter[str] = Counter()
    lone = set()
    for parts in code:
        depths = (n for n in range(1, len(parts)) if (*parts[:n], "__init__.py") in code)
        if depth := next(depths, 0):  # above it are only namespaces, such as `google`
            sizes[".".join(parts[:depth])] += 1
        elif len(parts) == 1:
            lone.add(parts[0].partition(".")[0])

    def is_public(module: str) -> bool:
        is_name = all(map(str.isidentifier, module.split(".")))
        return is_name and module[0] != "_" and module not in _NOT_THE_PRODUCT

    own = name.replace("-", "_")
    packages = [module for module, _ in sizes.most_common() if is_public(module)]
    modules = sorted(filter(is_public, lone))
    for module in (*packages, *modules):
        if module.lower().replace(".", "_") == own:
            return module
    if distribution.read_text("direct_url.json") and not packages:  # editable, so it lists none
        spec = util.find_spec(own) if own.isidentifier() else None
        return own if spec and spec.submodule_search_locations else None
    return packages[0] if packages else modules[0] if len(modules) == 1 else None


def _owner(path: str | None) -> str | None:
    """The distribution that installed a file."""
    for distribution in metadata.distributions() if path else ():
        home = PurePath(str(distribution.locate_file("")))
        if PurePath(str(path)).is_relative_to(home):
            entry = PurePath(str(path)).relative_to(home).as_posix()
            if f"\n{entry}," in "\n" + (distribution.read_text("RECORD") or ""):
                return distribution.metadata["Name"]
    return None


def _blame(error: BaseException) -> dict[str, str | None]:
    """Whose module was being imported, and whose it was using when it failed."""
    frames = traceback.extract_tb(error.__traceback__)
    files = [frame.filename for frame in frames if frame.name == "<module>"]
    if isinstance(error, SyntaxError):
        files.append(error.filename or "")
    user = next(filter(None, map(_owner, reversed(files))), None)
    named = getattr(error, "obj", None)
    if isinstance(error, ImportError) and error.name:
        named = sys.modules.get(error.name) or sys.modules.get(error.name.partition(".")[0])
    module = getattr(named, "__name__" if isinstance(named, type(sys)) else "__module__", None)
    used = getattr(sys.modules.get(str(module)), "__file__", None)
    provider = _owner(used) or _owner(frames[-1].filename)
    if provider in (None, user) and "numpy" in str(error).lower():
        provider = "numpy"
    return {
        "error": f"{type(error).__name__}: {str(error).strip()}",
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "user": user,
        "provider": provider if provider != user else None,
    }


def _plain_torch() -> ModuleType:
    if "torch" not in sys.modules and "cudashim" in sys.modules:
        sys.modules["cudashim"].uninstall()  # no device is needed, and one may take long to start
    return importlib.import_module("torch")


def _use_torch_with_numpy() -> None:
    numpy = importlib.import_module("numpy")
    _plain_torch().from_numpy(numpy.zeros(1)).numpy()


def _import(module: str) -> None:
    """A torch extension finds torch's libraries only once they are loaded, as in any program."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        if "torch" in sys.modules or not re.search(r"\blib(c10|torch)", str(error)):
            raise
        _plain_torch()
        importlib.import_module(module)


def _use(name: str, telling_module: str | None) -> None:
    if name == TORCH_WITH_NUMPY:
        return _use_torch_with_numpy()
    if module := main_module(name):
        _import(module)
    if telling_module:  # not every release has it
        path = telling_module.replace(".", "/")
        files = {file.as_posix() for file in metadata.files(name) or ()}
        if files & {f"{path}.py", f"{path}/__init__.py"}:
            importlib.import_module(telling_module)
    return None


def main(results: str, wanted: dict[str, str | None]) -> None:
    with open(results, "w", encoding="utf-8", buffering=1) as file:
        for name, module in wanted.items():
            print(json.dumps({"name": name}), file=file)
            try:
                _use(name, module)
            except BaseException as error:
                print(json.dumps({"name": name, **_blame(error)}), file=file)
                break
        else:
            print(json.dumps({}), file=file)
    os._exit(0)  # a package may have left a thread running


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
