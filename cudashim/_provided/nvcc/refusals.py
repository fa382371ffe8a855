"""Say why a source cannot be built for the host, with the file and line."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from cudashim._build import cache

from .rewrite.tokens import Source

if TYPE_CHECKING:
    from cudashim._build.compiler import Failed

_FEATURES = {
    "CUTLASS": r"cutlass|cute",
    "tensor cores": r"wmma",
    "textures and surfaces": (
        r"tex[123]D(fetch|Layered|Lod|Grad)?|texCubemap\w*|surf[123]D(read|write)"
        r"|cuda(Texture|Surface)Object_t|cudaBindTexture\w*|cudaArray(_t)?"
    ),
    "float8 intrinsics": r"__nv_fp8\w+",
    "launches that synchronise the whole grid": r"cudaLaunchCooperativeKernel",
    "NVIDIA's libraries": (
        r"thrust|cub|(cublas|cudnn|cusparse|cusolver|cufft|nccl|nvrtc|optix)[A-Z]\w*|curand\w*"
        r"|getCurrentCUDA(Blas|BlasLt|Sparse)Handle|PhiloxCudaState|CUDAGeneratorImpl"
    ),
}
_PATTERNS = {feature: re.compile(pattern) for feature, pattern in _FEATURES.items()}
_MISSING_HEADER = re.compile(
    r"^(.+?:\d+):\d+: fatal error: '?((cutlass|cute|thrust|cub|cuda|nv|cu[a-z]+|optix)[^:'\n]*)",
    re.MULTILINE,
)
_OUR_DIAGNOSTIC = re.compile(r"^(.+?:\d+):\d+: error: .*attribute.*: cudashim: (.*)", re.MULTILINE)
_RAW_WORD = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*"|#[ \t]*include.*"""
    r"""|(?P<asm>(?:__)?asm(?:__)?\s*(?:\w*volatile\w*\s*)?\(\s*"(?!")(?:[^"\\\n]|\\.)*")|(?P<name>\w+)"""
)
_ADVICE = "Use the program's plain PyTorch path, if it has one."


def unavailable_in(text: str) -> list[tuple[int, str]]:
    """Lines of raw source that a build would refuse, unless they are unused or behind an #if."""
    found: dict[str, tuple[int, str]] = {}
    for match in _RAW_WORD.finditer(text):
        name = match["name"]
        features = [each for each, pattern in _PATTERNS.items() if pattern.fullmatch(name or "")]
        for feature in ["inline PTX"] if match["asm"] else features:
            if feature not in found:
                what = f"{name} ({feature})" if name else feature
                found[feature] = (text.count("\n", 0, match.start()) + 1, what)
    return list(found.values())


def suspects(source: Source) -> list[str]:
    """The first use of each feature with no host version. It matters only if the build fails."""
    names = set(source.words)
    found = []
    for feature, pattern in _PATTERNS.items():
        uses = source.find(*filter(pattern.fullmatch, names))
        if uses:
            found.append(f"{source.place(uses[0])}: {source.words[uses[0]]} ({feature})")
    return found


def nested_launches(source: Source) -> list[str]:
    found = []
    for mark in source.find("__global__"):
        body = source.next_of(mark, "{", ";")
        inside = range(body, source.partner.get(body, body))
        launches = [at for at in inside if source.words[at] == "<" and source.reads(at, "< < <")]
        found += [f"{source.place(at)}: a launch from inside a kernel" for at in launches]
    return found


def causes(failure: Failed) -> list[str]:
    headers = _MISSING_HEADER.findall(failure.output)
    found = [
        *(f"{place}: {what}" for place, what in _OUR_DIAGNOSTIC.findall(failure.output)),
        *(f"{place}: {header} (NVIDIA's libraries)" for place, header, _ in headers),
        *failure.suspected,
    ]
    return list(dict.fromkeys(found))


def explain(failure: Failed) -> str:
    """What goes ahead of the compiler's own output."""
    listed = "".join(f"  {cause}\n" for cause in causes(failure))
    if re.search(
        "No space left on device|Disk quota exceeded|File (size limit|too large)", failure.output
    ):
        return (
            f"There is no room for it in {cache.folder()}, or in the temporary folder. "
            "Free some space, or set CUDASHIM_CACHE_DIR or TMPDIR."
        )
    if not listed:
        return "The compiler's output follows."
    return f"It uses what only an NVIDIA GPU can run:\n{listed}{_ADVICE}"
