from ..suite import Judge, Suite

_FILES = """add_param_group basic_casts cache checkpointing fused_sgd larc
    multiple_models_optimizers_losses promotion rnn"""

SUITE = Suite(
    "apex: amp",
    "NVIDIA/apex",
    "25.04",
    files=[f"tests/L0/run_amp/test_{name}.py" for name in _FILES.split()],
    flags=["--provide", "apex"],
    notes="""This release still has `amp`. The files that fuzz `amp_C` are not run: each passes over
50 million elements a hundred times or more, or calls one kernel 90,000 times.""",
    paths=["tests/L0/run_amp"],
    judge=Judge([]),
)
