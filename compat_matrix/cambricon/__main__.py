"""usage: python -m compat_matrix.cambricon CHECKOUT [options of compat_matrix.run]

CHECKOUT is a clone of Cambricon/torch_mlu at its branch r2.4_develop. Nothing in it is built or
changed: its Python files run from a temporary folder, beside the mock.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RUN = [sys.executable, "-m", "compat_matrix.run", "--mock-module", "--backend", "mlu"]


def main(arguments):
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="")
        return 0
    package = Path(arguments[0], "torch_mlu")
    if not (package / "mlu/__init__.py").is_file():
        return f"compat_matrix.cambricon: {arguments[0]} is no clone of torch_mlu r2.4_develop."
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(package, Path(folder, "torch_mlu"), ignore=shutil.ignore_patterns("csrc"))
        shutil.copy(Path(__file__).with_name("native.py"), Path(folder, "torch_mlu/_MLUC.py"))
        paths = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        return subprocess.call([*RUN, *arguments[1:]], env={**os.environ, "PYTHONPATH": paths})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
