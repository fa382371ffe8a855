"""Where Python's meaning of a kernel's text is not the Triton compiler's, restore the compiler's.

The interpreter runs the text as Python. So `a < n and b < m` on blocks would drop its first half,
`min` would compare whole blocks, and a loop's counter would be a Python int.
"""

from __future__ import annotations

import ast
import functools
import inspect
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from cudashim._core import ledger, usage
from cudashim._core.registry import unsupported

from . import batches, libdevice

_INLINE_PTX = unsupported(
    "it is NVIDIA machine code", "Use the program's plain PyTorch path, if it has one."
)
_TUPLES = (tuple, list, getattr(tl, "tuple", tuple))
_SCALAR_TYPES = {"i1": "int1", "u1": "int1", "i32": "int32", "i64": "int64", "u64": "uint64"}


class StaticAssertionError(AssertionError):
    """`tl.static_assert` failed."""


def scalar(value: Any, annotation: str = "") -> Any:
    if isinstance(value, bool):
        kind = "int1"
    elif not isinstance(value, numbers.Integral):
        kind = "fp32"
    elif -(2**31) <= int(value) < 2**31:
        kind = "int32"
    else:
        kind = "int64" if int(value) < 2**63 else "uint64"
    if annotation and annotation[0] != "*":
        spelled_out = annotation.replace("i", "int").replace("u", "uint")
        kind = _SCALAR_TYPES.get(annotation, spelled_out)
    dtype = tl.dtype(kind)
    if dtype.is_bf16():
        return scalar(float(value)).to(dtype)
    data = np.array([value]).astype(interpreter._get_np_dtype(dtype))
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def _counter(*bounds: Any, **options: Any) -> Iterator[Any]:
    bounds += tuple(options[name] for name in ("arg1", "arg2") if options.get(name) is not None)
    if options.get("step") is not None:
        bounds = (*(0, *bounds)[-2:], options["step"])
    is_wide = any(isinstance(b, tl.tensor) and b.dtype.primitive_bitwidth == 64 for b in bounds)
    if batches.is_batched(bounds):
        full = (*(0, *bounds)[-2:], 1) if len(bounds) < 3 else bounds
        yield from batches.counters(
            *(_typed(b).to(tl.int64 if is_wide else tl.int32) for b in full)
        )
        return
    for value in range(*map(operator.index, bounds)):
        yield scalar(value, "i64" if is_wide else "")


def rebuilt(original: Any, items: list[Any]) -> tuple[Any, ...]:
    """A tuple of other items, with the same names if it has any."""
    return type(original)(*items) if hasattr(type(original), "_fields") else tuple(items)


def _typed(value: object) -> Any:
    """What an assignment makes of a value: a number becomes a tensor, in a tuple too."""
    if isinstance(value, _TUPLES):
        return rebuilt(value, [_typed(item) for item in value])
    if not isinstance(value.value if isinstance(value, tl.constexpr) else value, (int, float)):
        return value
    if hasattr(interpreter, "interpreter_semantic"):
        return interpreter.interpreter_semantic.to_tensor(value)
    return tl.semantic.to_tensor(value, interpreter.interpreter_builder)


def _logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    combine = tl.tensor.logical_and if is_and else tl.tensor.logical_or
    return functools.reduce(combine, tensors) if tensors else value


def _extreme(builtin: Callable[..., Any], name: str) -> Callable[..., Any]:
    def choose(*values: Any) -> Any:
        if any(isinstance(value, tl.tensor) for value in values):
            return functools.reduce(getattr(tl, name), values)
        return builtin(*values)

    return choose


_HELPERS = {
    "min": _extreme(min, "minimum"),
    "max": _extreme(max, "maximum"),
    "_cudashim_typed": _typed,
    "_cudashim_alone": batches.refuse_batch,
    "_cudashim_range": _counter,
    "_cudashim_logical": _logical,
    "_cudashim_not": lambda x: x == 0 if isinstance(x, tl.tensor) else not x,
    "_cudashim_value": lambda x: getattr(x, "value", x),
    "_cudashim_assert": lambda *arguments: tl.device_assert(*arguments),
}


def _call(helper: str, like: ast.AST, *arguments: ast.expr) -> ast.Call:
    call = ast.Call(ast.Name(f"_cudashim_{helper}", ast.Load()), list(arguments), [])
    return ast.copy_location(call, like)


class _AsCompiled(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, self.visit(value)) for value in node.values]
        return _call("logical", node, ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("not", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        unwraps_constant = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call("value", node, node.value) if unwraps_constant else node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        message = node.msg or ast.Constant("")
        return ast.copy_location(ast.Expr(_call("assert", node, node.test, message)), node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """The interpreter gives a type only to a number that is bound by itself."""
        self.generic_visit(node)
        if isinstance(node.targets[0], (ast.Tuple, ast.List)):
            node.value = _call("typed", node.value, node.value)
        return node

    def visit_While(self, node: ast.While) -> list[ast.AST]:
        """It may be waiting for an earlier program."""
        self.generic_visit(node)
        return [ast.copy_location(ast.Expr(_call("alone", node)), node), node]

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call):
            if ast.unparse(node.iter.func).rpartition(".")[2] == "range":
                node.iter.func = _call("range", node.iter).func
        return node


@functools.cache
def _compiled(source: str, original: CodeType, line: int) -> CodeType:
    tree = ast.parse(source)
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    # These were evaluated when the function was defined, perhaps among names that are gone.
    definition.name, definition.returns = "_cudashim_function", None
    definition.args.defaults, definition.args.kw_defaults = [], [None] * original.co_kwonlyargcount
    for argument in ast.walk(definition.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    tree = interpreter.ASTTransformer().visit(_AsCompiled().visit(tree))
    ast.increment_lineno(ast.fix_missing_locations(tree), line - 1)
    return compile(tree, original.co_filename, "exec")


def as_python(jit: Any) -> Callable[..., Any]:
    """From `src`, which programs edit. The function's own module is left as it is."""
    function = jit.fn
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    scope = {**function.__globals__, **dict(zip(function.__code__.co_freevars, cells, strict=True))}
    for name in scope.keys() & _names_in(jit.src):
        scope[name] = _usable(scope[name])
    namespace = {**vars(interpreter), **_HELPERS, **scope}
    decorators = next(n for n, line in enumerate(_lines(jit)) if line.lstrip().startswith("def "))
    exec(_compiled(jit.src, function.__code__, jit.starting_line_number + decorators), namespace)
    result = namespace["_cudashim_function"]
    result.__defaults__, result.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    result.__code__ = result.__code__.replace(co_name=function.__name__)
    return result


def _lines(jit: Any) -> list[str]:
    return jit.raw_src if hasattr(jit, "raw_src") else inspect.getsourcelines(jit.fn)[0]


@functools.cache
def _names_in(source: str) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))


def _usable(value: object) -> Any:
    """The interpreter patches modules, and so misses `from triton.language import exp`."""
    if not inspect.isfunction(value) and not isinstance(value, type):
        return value
    home = sys.modules.get(value.__module__)
    if home is tl.core and hasattr(tl, value.__name__):
        home = tl
    if home in (tl, tl.core, tl.math, *libdevice.MODULES):
        return getattr(home, value.__name__, value)
    return value


def _static_assert(condition: Any, msg: str = "") -> None:
    if not condition:
        raise StaticAssertionError(msg)


def _by_name(to_numpy: Callable[[tl.dtype], np.dtype]) -> Callable[[tl.dtype], np.dtype]:
    known: dict[str, np.dtype] = {}

    def remembered(dtype: tl.dtype) -> np.dtype:
        name = dtype.scalar.name
        return known[name] if name in known else known.setdefault(name, to_numpy(dtype))

    return remembered


def patch() -> None:
    """Once, where the interpreter would at every call of a function, which is most of its time."""
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    if scope is not None:
        ledger.on_undo(scope.restore)
    # It builds a table at every call.
    ledger.set_attribute(interpreter, "_get_np_dtype", _by_name(interpreter._get_np_dtype))

    def refuse_assembly(*arguments: Any, **options: Any) -> None:
        usage.note("tl.inline_asm_elementwise", _INLINE_PTX)

    for module in (tl, tl.core):
        ledger.set_attribute(module, "static_assert", _static_assert)
        ledger.set_attribute(module, "inline_asm_elementwise", refuse_assembly)
