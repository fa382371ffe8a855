"""The limits that the fidelity cases meet."""

from . import Limit

LIMITS = [
    Limit(
        "DataParallel on one device runs the module as it is, as it does on one GPU",
        "mps",
        "data_parallel_unused_parameter",
        r"spare\.grad.* -> AssertionError",
    ),
    Limit(
        "a process has one device", "hpu", "data_parallel_unused_parameter", "only one Gaudi device"
    ),
    Limit(
        "torch 2.6 has no `torch.library.register_autocast`",
        "* cuda",
        "custom_op_autocast_rule",
        "register_autocast",
        when=lambda backend, version: version.startswith("2.6."),
    ),
]
