"""What NumPy has removed since 1.19. `ndarray` is a C type, so its methods cannot come back."""

from __future__ import annotations

import math
from typing import Any

from .records import Gone, Module, Name, Retired, contents_of, given, moved

_BUILT_IN_TYPES = {
    "bool": bool,
    "complex": complex,
    "float": float,
    "int": int,
    "object": object,
    "str": str,
    "unicode": str,
}
_CONSTANTS = {
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), math.inf),
    **dict.fromkeys(("NaN", "NAN"), math.nan),
    "NINF": -math.inf,
    "PZERO": 0.0,
    "NZERO": -0.0,
}
# By the release that removed them, as old=new.
_RENAMED = {
    "1.24": "typeDict=sctypeDict",
    "2.0": """float_=float64 complex_=complex128 cfloat=complex128 singlecomplex=complex64
        longfloat=longdouble clongfloat=clongdouble longcomplex=clongdouble string_=bytes_
        unicode_=str_ bool8=bool_ int0=intp uint0=uintp object0=object_ str0=str_ bytes0=bytes_
        void0=void product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round
        mat=asmatrix AxisError=exceptions.AxisError ComplexWarning=exceptions.ComplexWarning
        VisibleDeprecationWarning=exceptions.VisibleDeprecationWarning
        ModuleDeprecationWarning=exceptions.ModuleDeprecationWarning
        RankWarning=exceptions.RankWarning TooHardError=exceptions.TooHardError
        DataSource=lib.npyio.DataSource byte_bounds=lib.array_utils.byte_bounds""",
    "2.4": "trapz=trapezoid",
    "2.5": "row_stack=vstack",
}
# The private modules that `from numpy.lib.function_base import ...` and the like named.
_LIB_MODULES = """arraypad arraysetops function_base histograms index_tricks nanfunctions polynomial
    shape_base twodim_base type_check ufunclike utils"""


def asscalar(a: Any) -> Any:
    return a.item()


def alen(a: Any) -> int:
    import numpy

    try:
        return len(a)
    except TypeError:
        return len(numpy.atleast_1d(a))


def asfarray(a: Any, dtype: Any = float) -> Any:
    import numpy

    return numpy.asarray(a, dtype if numpy.issubdtype(dtype, numpy.inexact) else float)


def msort(a: Any) -> Any:
    import numpy

    return numpy.sort(a, axis=0)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    import numpy

    return numpy.isin(ar1, ar2, assume_unique, invert).ravel()


def _sctypes() -> dict[str, list[type]]:
    import numpy

    groups = {
        "int": "int8 int16 int32 int64",
        "uint": "uint8 uint16 uint32 uint64",
        "float": "float16 float32 float64 longdouble",
        "complex": "complex64 complex128 clongdouble",
    }
    kinds = {key: [getattr(numpy, name) for name in names.split()] for key, names in groups.items()}
    return {**kinds, "others": [bool, object, bytes, str, numpy.void]}


def _lib_module(name: str) -> Module:
    return Module(f"numpy.lib.{name}", "NumPy 2.0", lambda: contents_of(f"numpy.lib._{name}_impl"))


RETIRED: list[Retired] = [
    *(given(f"numpy:{name}", "NumPy 1.24", kind) for name, kind in _BUILT_IN_TYPES.items()),
    given("numpy:long", "NumPy 1.24", int),  # NumPy 2 has a `long` and a `bool` of its own again
    *(given(f"numpy:{name}", "NumPy 2.0", value) for name, value in _CONSTANTS.items()),
    *(
        moved(f"numpy:{old}", f"NumPy {release}", f"numpy:{new}")
        for release, pairs in _RENAMED.items()
        for old, new in (pair.split("=") for pair in pairs.split())
    ),
    given("numpy:asscalar", "NumPy 1.23", asscalar),
    given("numpy:alen", "NumPy 1.23", alen),
    given("numpy:asfarray", "NumPy 2.0", asfarray),
    given("numpy:msort", "NumPy 2.0", msort),
    given("numpy:in1d", "NumPy 2.4", in1d),
    Name("numpy:sctypes", "NumPy 2.0", _sctypes),
    moved("numpy:math", "NumPy 2.0", "math"),
    moved("numpy:warnings", "NumPy 1.24", "warnings"),
    moved("numpy.lib:pad", "NumPy 2.0", "numpy:pad"),
    *map(_lib_module, _LIB_MODULES.split()),
    Gone("numpy:ndarray.tostring", "NumPy 2.3", "Write tobytes(), or install numpy<2.3."),
    Gone("numpy:ndarray.itemset", "NumPy 2.0", "Assign to the item, or install numpy<2."),
    Gone("numpy:ndarray.newbyteorder", "NumPy 2.0", "Install numpy<2."),
]
