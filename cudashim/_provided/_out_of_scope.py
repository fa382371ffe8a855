"""When a job dies in something of NVIDIA's that has no stand-in, say so, and what to use."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable, Iterator

# A pattern for the error's text or a module in its traceback; what it is; and the next step.
_WITHOUT_A_STAND_IN = (
    (
        r"No module named 'cupyx?\b|^cupy(x|_backends)?(\.|$)",
        "CuPy",
        "Use the program's NumPy or torch path, if it has one",
    ),
    (
        r"'faiss[\w.]*' has no attribute '\w*[Gg]pu|cannot import name '\w*[Gg]pu\w*' from 'faiss",
        "faiss's GPU index",
        "Switch the program's GPU option off: faiss-cpu has the same indexes",
    ),
    (
        r"CUDAExecutionProvider|CUDA device using this package of OnnxRuntime",
        "ONNX Runtime's CUDA provider",
        "Use CPUExecutionProvider, or your vendor's own provider",
    ),
)


def remarks(errors: Iterable[BaseException]) -> Iterator[str]:
    """A line for each such package that these errors come from."""
    texts = []
    for error in errors:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        texts += [str(error), *(str(frame.f_globals.get("__name__")) for frame in frames)]
    for pattern, what, advice in _WITHOUT_A_STAND_IN:
        if any(re.search(pattern, text) for text in texts):
            yield f"cudashim: {what} needs an NVIDIA GPU, and has no stand-in. {advice}.\n"
