"""NVML's error codes. `NVMLError(code)` is an instance of that code's own subclass."""

from __future__ import annotations

from typing import Any

# Codes 1 to 30, in order.
_ERRORS = """
    UNINITIALIZED INVALID_ARGUMENT NOT_SUPPORTED NO_PERMISSION ALREADY_INITIALIZED NOT_FOUND
    INSUFFICIENT_SIZE INSUFFICIENT_POWER DRIVER_NOT_LOADED TIMEOUT IRQ_ISSUE LIBRARY_NOT_FOUND
    FUNCTION_NOT_FOUND CORRUPTED_INFOROM GPU_IS_LOST RESET_REQUIRED OPERATING_SYSTEM
    LIB_RM_VERSION_MISMATCH IN_USE MEMORY NO_DATA VGPU_ECC_NOT_SUPPORTED INSUFFICIENT_RESOURCES
    FREQ_NOT_SUPPORTED ARGUMENT_VERSION_MISMATCH DEPRECATED NOT_READY GPU_NOT_FOUND INVALID_STATE
    RESET_TYPE_NOT_SUPPORTED
"""
_BY_CODE = {**dict(enumerate(_ERRORS.split(), 1)), 999: "UNKNOWN"}
_classes: dict[int, type[NVMLError]] = {}
NAMES: dict[str, Any] = {}  # the constants and the subclasses, for the module to export


def nvmlErrorString(result: int) -> str:
    return _BY_CODE.get(result, "UNKNOWN").replace("_", " ").title()


class NVMLError(Exception):
    value: int

    def __new__(cls, value: int | None = None) -> NVMLError:
        if cls is not NVMLError or value is None:
            return super().__new__(cls)
        error = super().__new__(_classes.get(value, cls))
        error.value = value
        return error

    def __str__(self) -> str:
        return nvmlErrorString(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NVMLError) and self.value == other.value

    def __hash__(self) -> int:
        return self.value


def nvmlExceptionClass(nvmlErrorCode: int) -> type[NVMLError]:
    if nvmlErrorCode not in _classes:
        raise ValueError(f"nvmlErrorCode {nvmlErrorCode} is not valid")
    return _classes[nvmlErrorCode]


for _code, _constant in _BY_CODE.items():
    _name = "NVMLError_" + _constant.title().replace("_", "")
    _classes[_code] = type(_name, (NVMLError,), {"value": _code, "__module__": __package__})
    NAMES.update({_name: _classes[_code], f"NVML_ERROR_{_constant}": _code})
