"""The folders of cases, and what each needs."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

from . import profiles

HERE = Path(__file__).parent
EVERY_COLUMN = ("sim", "cpu", *profiles.PACKAGES)
LIBRARIES = ("accelerate", "lightning", "safetensors", "transformers")


class Suite(NamedTuple):
    folder: str
    about: str
    columns: tuple = EVERY_COLUMN  # of those that run here, the ones that it is run on
    flags: tuple = ()
    needs: tuple = ()  # modules, without which it is left out
    is_slow: bool = False  # then only compat_matrix.run runs it, and the tests do not

    def cases(self):
        if not all(map(importlib.util.find_spec, self.needs)):
            return []
        return sorted((HERE / self.folder).glob("*.py"))


_FEW = ("sim", "cpu", "npu")
_PROVIDE = ("--provide", "all")
# Without a size of its own, cpu reports the host's free memory, which other processes move.
_STEADY_MEMORY = ("--device-memory", "8GiB")
SUITES = {
    "core": Suite("cases", "the idioms of CUDA-only programs"),
    "libs": Suite("cases_libs", "Hugging Face's libraries and Lightning", _FEW, needs=LIBRARIES),
    "fidelity": Suite("cases_fidelity", "answers that are easily wrong with no warning"),
    "reports": Suite("cases_reports", "programs modelled on public bug reports"),
    "ascend": Suite(
        "cases_ascend", "faults that the torch-npu wheel showed", _FEW, needs=LIBRARIES
    ),
    "diffusers": Suite(
        "cases_diffusers", "offloading and device maps", _FEW, needs=("accelerate", "diffusers")
    ),
    "host": Suite("cases_host", "programs that only a real device gets right", _FEW),
    "legacy": Suite("cases_legacy", "programs written for torch 1.x", _FEW),
    "devices": Suite("cases_devices", "float64, devices by index, and refused operators"),
    "cards": Suite("cases_cards", "which card a worker gets", ("npu",)),
    "vision": Suite("cases_vision", "torchvision's operators", _FEW, needs=("torchvision",)),
    "packages": Suite(
        "cases_packages", "flash_attn, xformers, apex and NVML", _FEW, _PROVIDE + _STEADY_MEMORY
    ),
    "kernels": Suite("cases_kernels", "Triton and .cu kernels", _FEW, _PROVIDE, ("triton",)),
    "extensions": Suite(
        "cases_extensions", "CUDA extensions, each with a build", _FEW, _PROVIDE, is_slow=True
    ),
}


def suite_of(case):
    """The name of the suite that has a case of this name."""
    found = (
        name for name, suite in SUITES.items() if (HERE / suite.folder / f"{case}.py").exists()
    )
    return next(found, None)
