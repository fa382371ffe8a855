"""Interfaces that torch, torchvision, NumPy and Python have removed, given back to legacy code.

An old spelling gets its old meaning only where today's library would raise. Each module named in
`_RECORDS` has a RETIRED list of records (see `records.py`), and `serving/` puts them in place.

Programs import `collections` and NumPy before torch, so this is switched on at install, in every
child process too. It therefore loads a package's records only once that package is imported, and
itself imports nothing that Python has not loaded already.
"""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from ..._core import import_hook, ledger, state
from .records import Call, Change, Module, Name, Retired
from .serving import names

_RECORDS = {
    "python": "from_python syntax launcher",
    "numpy": "from_numpy",
    "torch": """from_torch.fourier from_torch.linear_algebra from_torch.moved from_torch.training
        from_torch.layers from_torch.masks from_torch.indexing from_torch.layout
        from_torch.in_place from_torch.operators from_torch.functions from_torch.replicas
        from_torch.torchscript""",
    "torchvision": "from_vision.transforms from_vision.models from_vision.operators",
}
_served: set[str] = set()


def records_of(package: str) -> list[Retired]:
    modules = (importlib.import_module(f".{name}", __name__) for name in _RECORDS[package].split())
    return [record for module in modules for record in module.RETIRED]


def all_records() -> list[Retired]:
    """For scan and the table of names. It imports torch, but not NumPy or torchvision."""
    return [record for package in _RECORDS for record in records_of(package)]


def switch_on() -> None:
    """Serve what can be served by now. Called at install, and again once torch is patched."""
    on_cuda = "cuda" in (state.settings.backend, state.backend and state.backend.name)
    if on_cuda or not state.settings.retired:
        return
    for package in _RECORDS if state.patched else ("python", "numpy"):
        if package not in _served:
            _served.add(package)
            ledger.on_undo(functools.partial(_served.discard, package))
            awaited = "sys" if package == "python" else package
            import_hook.when_imported(awaited, functools.partial(_serve_package, package))


def _serve_package(package: str, loaded: ModuleType) -> None:
    for record in records_of(package):
        if isinstance(record, Module):
            names.serve_module(record)
        elif isinstance(record, (Name, Call, Change)):
            home = record.target.partition(":")[0]
            import_hook.when_imported(home, functools.partial(_serve, record))


def _serve(record: Name | Call | Change, module: ModuleType) -> None:
    if isinstance(record, Name):
        names.serve_name(record, module)
    elif isinstance(record, Change):
        record.apply(module, record)
    else:
        from .serving import calls

        calls.serve(record, module)
