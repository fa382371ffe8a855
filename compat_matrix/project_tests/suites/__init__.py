"""One file for each suite, which defines `SUITE`. The file's name is the suite's."""

import importlib
import pkgutil


def names():
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name):
    """A suite of this folder, or the one in the module with this dotted name."""
    return importlib.import_module(name if "." in name else f"{__name__}.{name}").SUITE
