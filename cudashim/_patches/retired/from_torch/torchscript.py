"""TorchScript's public functions, which torch still has in its private modules."""

from __future__ import annotations

from ..records import Gone, Retired, moved

_HOMES = {
    "_script": "script script_method interface",
    "_trace": "trace trace_module",
    "_serialization": "load save",
    "_freeze": "freeze optimize_for_inference",
    "_fuser": "set_fusion_strategy",
}
RETIRED: list[Retired] = [
    moved(f"torch.jit:{name}", "torch 2.16", f"torch.jit.{home}:{name}")
    for home, names in _HOMES.items()
    for name in names.split()
]
# The script compiler looks these up for itself, and would not be given them.
RETIRED += [
    Gone(f"torch.jit:{name}", "torch 2.16", f"Write torch.jit._{name}.")
    for name in ("fork", "wait")
]
