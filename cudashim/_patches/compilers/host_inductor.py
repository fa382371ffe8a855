"""Inductor for the host device, whose memory the CPU's generated code can work on in place.

Inductor takes any device that it does not know for one with Triton. So autocast and autograd are
traced on the device, and each resulting graph of operators is compiled again as a graph over host
tensors. It runs on aliases of its inputs, and nothing is copied.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, fx

from ..._core import private, views

Compiled = Callable[[list[Any]], Any]  # AOTAutograd's "boxed" convention


def compile_graph(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    explain: Callable[[str], None],
) -> Callable[..., Any]:
    """A torch.compile backend. `explain` is told why, if Inductor turns out not to work."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition
    from torch._inductor.decomposition import decompositions

    from ..._device import runtime

    if runtime.checks_sync:  # which has to see each operator
        return torch._dynamo.lookup_backend("aot_eager")(graph, list(inputs))
    compiler = functools.partial(_compile_operators, options=dict(options), explain=explain)
    backend = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=compiler,
        decompositions=decompositions,  # these leave dropout whole, unlike select_decomp_table()
        partition_fn=functools.partial(min_cut_rematerialization_partition, compiler="inductor"),
        keep_inference_input_mutations=True,
    )
    return backend(graph, inputs)


def _compile_operators(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    options: dict[str, Any],
    explain: Callable[[str], None],
) -> Compiled:
    """Compile a forward or a backward graph. Where that cannot be done, it runs as it is."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx_inner

    from ..._device import host_graph

    fused = None
    if on_host := host_graph.convert(graph):
        # Results get the strides that they would have unfused, so either can feed the other pass.
        output = on_host.module.graph.output_node()
        count = len(cast(Sequence[object], output.args[0]))
        output.meta["user_visible_output_idxs"] = list(range(count))
        try:
            with private.guards.detect_fake_mode(examples) or contextlib.nullcontext():
                host_examples = [_on_host(example) for example in examples]
            with config.patch(options):
                fused = compile_fx_inner(on_host.module, host_examples)
        except Exception as error:  # such as a missing compiler, which a platform wheel allows
            cause = getattr(error, "inner_exception", error)
            first_line = str(cause).strip().partition("\n")[0]
            explain(f"Inductor failed ({type(cause).__name__}: {first_line})")

    def run(arguments: list[Any]) -> Any:
        if on_host is None or fused is None or _is_watched():
            return graph(*arguments)
        with views.briefly_native(), private.DisableTorchFunction(), private.DisableTorchDispatch():
            return on_host.run(fused, arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _on_host(example: Any) -> Any:
    """A fake host tensor that is laid out as this fake tensor is."""
    if not isinstance(example, Tensor) or example.is_cpu:
        return example
    length = example.untyped_storage().nbytes() // example.element_size()
    memory = torch.empty(length, dtype=example.dtype, device="cpu")
    return memory.as_strided(example.shape, example.stride(), example.storage_offset())


def _is_watched() -> bool:
    """Whether a dispatch mode, such as a CUDA graph's recorder, must see each operator."""
    modes = private.get_current_dispatch_mode_stack()
    return any(not getattr(mode, "ignore_compile_internals", bool)() for mode in modes)
