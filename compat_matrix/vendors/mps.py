"""torch.mps, under the name simmps."""

from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import common


def differences(sim):
    class Event:
        def __init__(self, enable_timing=False):
            self.event, self.waited_for = sim.Event(enable_timing), False
            self.query = self.event.query

        def record(self):
            self.event.record(sim.current_stream())

        def synchronize(self):
            self.waited_for = True
            self.event.synchronize()

        def elapsed_time(self, end_event):
            if end_event.waited_for:
                raise TimeoutError("the real one can wait here for ever")
            return self.event.elapsed_time(end_event.event)

    return {
        "Event": Event,
        "synchronize": lambda: sim.synchronize(),
        "current_allocated_memory": lambda: sim.memory_allocated(),
        "driver_allocated_memory": lambda: sim.memory_reserved(),
        "recommended_max_memory": lambda: sim.mem_get_info()[1],
        "set_per_process_memory_fraction": lambda fraction: sim.set_per_process_memory_fraction(
            fraction
        ),
    }


def ignore_the_scaler(optimizer, args, kwargs):
    """The fused kernels neither unscale nor skip."""
    if hasattr(optimizer, "found_inf"):
        optimizer.grad_scale = optimizer.found_inf = None


common.load(
    "simmps",
    "empty_cache",
    differences,
    devices=1,
    collectives=None,
    read_visible=lambda count: [0],
)
common.rename_device("mps", "simmps")
common.run_out_of_memory_plainly("MPS backend out of memory (MPS allocated: 0 bytes)")
if common.CHECKS_HOT_CALLS:
    register_optimizer_step_pre_hook(ignore_the_scaler)
