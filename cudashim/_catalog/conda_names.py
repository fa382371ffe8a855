"""Where conda's names are not pip's. On PyPI such a name is another project, or anybody's."""

from __future__ import annotations

import re

RENAMED = {
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "torchtriton": "triton",
    "ignite": "pytorch-ignite",
    "pyg": "torch-geometric",
    "pytorch_geometric": "torch-geometric",
    **{
        f"pytorch{dash}{name}": f"torch-{name}"
        for name in ("scatter", "sparse", "cluster", "spline-conv")
        for dash in "-_"
    },
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "faiss": "faiss-cpu",
    "matplotlib-base": "matplotlib",
    "seaborn-base": "seaborn",
    "numpy-base": "numpy",
    "dask-core": "dask",
    "tensorflow-base": "tensorflow",
    "tensorflow-gpu": "tensorflow",
    "pytables": "tables",
    "pyqt": "PyQt5",
    "pysoundfile": "soundfile",
    "msgpack-python": "msgpack",
    "brotli-python": "brotli",
    "python-graphviz": "graphviz",
    "python-lmdb": "lmdb",
    "python-xxhash": "xxhash",
    "python-tzdata": "tzdata",
    "python-fastjsonschema": "fastjsonschema",
    "ruamel_yaml": "ruamel.yaml",
    "py-xgboost": "xgboost",
}
# Python itself, compilers, programs, C libraries and conda's own plumbing.
_NOT_FOR_PIP = r"""
    _.*|python(_abi)?|pip|conda(-.+)?|anaconda|mamba|pytorch-(cuda|mutex)|cpuonly|nomkl
    |cuda\d*|cuda-.+|cudatoolkit(-dev)?|cudnn|nccl|nvcc.*|nvidiacub|magma.*|nsight-.+
    |lib(?!rosa$|cst$|sass$|tmux$|arcs$|clang$).+|mkl.*|(open)?blas.*|(intel|llvm)-openmp|tbb
    |(gcc|gxx|gfortran|clang|clangxx|binutils|sysroot|ld_impl)(_.+)?|(.+-)?compilers?|make
    |git(-lfs)?|curl|wget|unzip|nodejs|rust|openjdk|openmpi|mpich|mpi|ninja-base|pkg-config
    |ffmpeg|sox|x26[45]|openh264|lame|espeak(-ng)?|graphviz|pandoc|hdf[45]|boost(-cpp)?|eigen
    |ca-certificates|openssl|gnutls|nettle|sqlite|readline|ncurses|tk|tzdata|icu|expat|pcre2?
    |xz|zlib|zstd|bzip2|lz4-c|blosc|snappy|yaml|zeromq|gmp|mpfr|mpc|jpeg|openjpeg|giflib|lcms2|lerc
    |freetype|fontconfig|cairo|pango|harfbuzz|pixman|glib|dbus|gettext|gst.+|qt(-main)?|xorg-.+
    |freeglut|glew|jasper|geos|proj|vc|vs20\d\d_runtime|ucrt|wincertstore
"""


def is_not_for_pip(name: str) -> bool:
    return bool(re.fullmatch(_NOT_FOR_PIP, name.lower(), re.VERBOSE))
