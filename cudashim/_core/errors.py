"""Errors subclass the builtin that a program already catches."""


class CudaShimWarning(UserWarning):
    """The program may behave differently from how it would on CUDA."""

    __module__ = "cudashim"


class SettingError(ValueError):
    """A keyword, flag or variable has a value that cudashim cannot use."""


class BackendError(RuntimeError):
    """The backend cannot be loaded, or has no device."""


class UnsupportedError(RuntimeError):
    """The call cannot be carried out on this backend."""


class BuildError(UnsupportedError, OSError):
    """Code cannot be compiled or stored.

    It is both kinds of error, since torch raises OSError when it finds no toolkit, and
    RuntimeError when a build fails.
    """


class StrictError(RuntimeError):
    """Results may differ from CUDA's, and strict mode is on."""
