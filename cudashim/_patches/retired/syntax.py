"""`x.cuda(async=True)`, which Python 3.7 stopped parsing when `async` became a keyword.

A source that fails to compile for that reason is compiled again with `non_blocking` in its place,
which is the name that torch gave the argument. That happens in memory: no file is changed, and no
bytecode is cached, so plain Python still refuses the file.
"""

from __future__ import annotations

import itertools
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any

from ..._core import import_hook, ledger
from .records import Change, Retired
from .serving import audience

_NEW_NAME = "non_blocking"


def mended(text: str) -> str | None:
    """The source with each `async` that is used as a name renamed. None if there is none."""
    import io
    import tokenize

    lines = io.StringIO(text).readlines()
    blank = (tokenize.NL, tokenize.COMMENT)
    try:
        tokens = [t for t in tokenize.generate_tokens(iter(lines).__next__) if t.type not in blank]
    except (tokenize.TokenError, SyntaxError):
        return None
    pairs = list(itertools.pairwise(tokens))
    names = [
        p for p in pairs if p[0].string == "async" and p[1].string not in ("def", "for", "with")
    ]
    is_read = any(following.string != "=" for _, following in names)
    if not names or (is_read and any(token.string == _NEW_NAME for token in tokens)):
        return None  # in the second case, two variables would become one
    for token, _ in reversed(names):
        row, column = token.start
        line = lines[row - 1]
        lines[row - 1] = line[:column] + _NEW_NAME + line[column + len("async") :]
    return "".join(lines)


def _second_try(source: bytes | str, path: str, module: str) -> CodeType | None:
    """The code of a source that has just failed to compile, if `async` was why."""
    from importlib.util import decode_source

    if not audience.is_module_served(module):
        return None
    try:
        text = mended(source if isinstance(source, str) else decode_source(source))
    except (SyntaxError, UnicodeError, LookupError):  # its encoding
        return None
    if text is None:
        return None
    code = compile(text, path, "exec", dont_inherit=True)
    audience.account(_ASYNC)
    return code


def _forget_this_frame(error: SyntaxError) -> None:
    """Any other syntax error then looks as it does without the shim."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def compile_program(source: Any, path: str, *arguments: Any, **options: Any) -> Any:
    """`compile`, for a main script."""
    try:
        return compile(source, path, *arguments, **{**options, "dont_inherit": True})
    except SyntaxError as error:
        if code := _second_try(source, path, "__main__"):
            return code
        _forget_this_frame(error)
        raise


def _serve_imports(module: ModuleType, record: Change) -> None:
    get_code = SourceFileLoader.get_code

    def get_code_or_mend(self: SourceFileLoader, fullname: str) -> CodeType | None:
        try:
            return get_code(self, fullname)
        except SyntaxError as error:
            if code := _second_try(self.get_data(self.path), self.path, fullname):
                return code
            _forget_this_frame(error)
            raise

    ledger.set_attribute(SourceFileLoader, "get_code", get_code_or_mend)
    # multiprocessing's children read their parent's script again, with runpy.
    import_hook.when_imported(
        "runpy", lambda runpy: ledger.set_attribute(runpy, "compile", compile_program)
    )
    _serve_main_script()


def _serve_main_script() -> None:
    """Python compiles the script of `python train.py` in C, and tells only `sys.excepthook`."""
    path = next(iter(getattr(sys, "argv", ())), "")
    if hasattr(sys.modules.get("__main__"), "__file__") or not os.path.isfile(path):
        return
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError:
        return
    if b"async=" not in source.replace(b" ", b""):
        return
    previous = sys.excepthook

    def run_mended(
        kind: type[BaseException], error: BaseException, tb: TracebackType | None
    ) -> None:
        sys.excepthook = previous
        namespace = vars(sys.modules["__main__"])
        did_not_start = isinstance(error, SyntaxError) and tb is None and "__file__" in namespace
        code = _second_try(source, namespace["__file__"], "__main__") if did_not_start else None
        if code is None:
            return previous(kind, error, tb)
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        try:
            exec(code, namespace)
        except SystemExit:
            raise
        except BaseException as failure:
            sys.last_value, own = failure, failure.__traceback__
            rest = own and own.tb_next
            return sys.excepthook(type(failure), failure.with_traceback(rest), rest)
        raise SystemExit(0)

    ledger.set_attribute(sys, "excepthook", run_mended)


_ASYNC = Change("builtins:compile", "Python 3.7", "of `async=True`", _serve_imports)
RETIRED: list[Retired] = [_ASYNC]
