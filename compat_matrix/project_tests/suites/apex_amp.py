from ..suite import Judge, Suite

_FILES = """add_param_group basic_casts cache checkpointing fused_sgd larc multi_tensor_axpby
    multi_tensor_l2norm multi_tensor_scale multi_tensor_unscale_l2norm
    multiple_models_optimizers_losses promotion rnn update_scale_hysteresis"""

SUITE = Suite(
    "apex: amp and amp_C",
    "NVIDIA/apex",
    "25.04",
    files=[f"tests/L0/run_amp/test_{name}.py" for name in _FILES.split()],
    flags=["--provide", "apex"],
    notes="This is the last release that has `amp`.",
    paths=["tests/L0/run_amp"],
    judge=Judge([]),
)
