"""Does the .pth file's work where there is none, then gives way to the real sitecustomize."""

import contextlib
import importlib
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]

if os.environ.get("_CUDASHIM_JOB") and sys.version_info >= (3, 10):
    sys.path.insert(0, os.path.normpath(os.path.join(_here, *[os.pardir] * 4)))
    try:
        _startup = importlib.import_module("cudashim._lifecycle.startup")
    finally:
        del sys.path[0]
    _startup.install_in_child()

_this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _this)
