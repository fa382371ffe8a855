"""The settings as flags. Parsed by hand, because they end where the program's own begin."""

from __future__ import annotations

from typing import Any

from .. import _lifecycle
from .._core.errors import SettingError, StrictError
from .._core.settings import Settings
from .._lifecycle.options import resolve
from .failure import fail

HELP = """\
settings (each is also a CUDASHIM_* variable, and a keyword of install()):
  --backend NAME        cpu, sim, xpu, npu, mlu, musa, hpu, mps, cuda, or a
                        plugin's device; chosen automatically by default
  --strict              raise where results may differ from CUDA's
  --quiet               do not say which backend is used
  --report              print a table of the CUDA calls at exit
  --report-file PATH    write that report as JSON
  --native PACKAGE      let a package see the real device (repeatable)
  --helpers MOD:FUNC    wrap a helper that selects devices (repeatable)
  --capability X.Y      the compute capability to report
  --devices N           number of devices, for cpu and sim
  --device-memory SIZE  memory of each, such as 4GiB, for cpu and sim
  --provide NAME,...    stand in for flash_attn, flash_attn_interface,
                        sageattention, xformers, apex, selective_scan_cuda,
                        causal_conv1d, pynvml, nvidia-smi, triton, nvcc, or all;
                        NAME==VERSION chooses the version to claim
  --float64 narrow      on a device without float64, use float32, which is
                        faster than the default, exact
  --retired=0           do not serve what torch, NumPy and Python have removed
"""


def parse(arguments: list[str], usage: str) -> tuple[dict[str, Any], list[str]]:
    """Split the leading flags from the rest."""
    given: dict[str, Any] = {}
    rest = list(arguments)
    while rest and (rest[0].startswith("--") or rest[0] == "-h"):
        flag, has_value, value = rest.pop(0).partition("=")
        name = flag[2:].replace("-", "_")
        if flag == "--":
            break
        if flag in ("-h", "--help"):
            print(f"{usage}\n{HELP}", end="")
            raise SystemExit(0)
        # torch.distributed.launch puts this first, and means it for the program.
        if name == "local_rank":
            given["local_rank"] = f"{flag}={value}"
            continue
        if name not in Settings._fields:
            fail(f"unknown flag {flag}. See --help.")
        default = Settings._field_defaults[name]
        if isinstance(default, bool):
            given[name] = value if has_value else True
            continue
        if not has_value and not rest:
            fail(f"{flag} needs a value. See --help.")
        value = value if has_value else rest.pop(0)
        given[name] = [*given.get(name, ()), value] if default == () else value
    return given, rest


def install(given: dict[str, Any]) -> None:
    try:
        _lifecycle.install(resolve(**given))
    except (SettingError, StrictError) as error:
        fail(str(error).removeprefix("cudashim: "))
