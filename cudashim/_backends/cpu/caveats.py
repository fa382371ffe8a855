"""Where the cpu backend's fidelity is not that of a real device."""

from __future__ import annotations

from ..._core.registry import degraded, emulated

CAVEATS = {
    "placement": emulated("a copy in host memory; the tensor reports cpu"),
    "memory": degraded("memory figures count transferred and created tensors, not computed ones"),
    "seeding": emulated("governs draws into tensors known to be on the GPU; any other one warns"),
    "profiler": emulated("the work is on the CPU, so it is recorded as CPU time"),
    "collectives": emulated("gloo stands in for nccl"),
}
