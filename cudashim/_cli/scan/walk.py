"""Walk a module in source order, giving each node the context that it runs in."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import guards, knowledge, versions
from .guards import Context, Risk, dotted

_Placed = tuple[Any, Context]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_STATEMENTS = {
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.Assert,
    ast.If,
    ast.ClassDef,
    *_FUNCTIONS,
}
_LEAVES = ("ctx", "op", "ops", "type_comment", "attr", "arg", "names", "name", "module", "level")
_FIELDS = {
    kind: [field for field in kind._fields if field not in _LEAVES]
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


class Nodes(NamedTuple):
    """Those of a module that scan looks at, by kind. Docstrings are left out."""

    statements: list[_Placed]  # in source order
    names: list[tuple[Any, str, Context]]  # a dotted name is one node, given with its first part
    calls: list[_Placed]
    texts: list[_Placed]
    items: list[_Placed]  # those with a string for their key
    divisions: list[_Placed]
    variables: set[str]


class Walker:
    def __init__(self) -> None:
        # The names that an optional import binds or sets, each with the module that it stands for.
        self.optional: dict[str, str] = {}
        self.classes: dict[int, str] = {}  # by a method's id
        self.visitors: dict[type, Any] = {
            **dict.fromkeys(_FUNCTIONS, self._function),
            **dict.fromkeys((ast.If, ast.IfExp, ast.While), self._branch),
            **dict.fromkeys((ast.For, ast.AsyncFor), self._loop),
            ast.Module: lambda node, context: self._block(node.body, context),
            ast.ClassDef: self._class,
            ast.Try: self._try,
            getattr(ast, "TryStar", ast.Try): self._try,
            **dict.fromkeys((ast.With, ast.AsyncWith), self._with),
            ast.Match: _children,
            ast.BoolOp: self._short_circuit,
            ast.Lambda: lambda node, context: _children(node, context.at_most(Risk.POSSIBLE)),
            ast.match_case: lambda node, context: _children(node, context.at_most(Risk.POSSIBLE)),
        }

    def walk(self, tree: ast.AST) -> Nodes:
        """Without recursion, since a long sum or chain of `elif` is a deep tree."""
        nodes = Nodes([], [], [], [], [], [], set())
        stack: list[_Placed] = [(tree, Context())]
        while stack:
            node, context = item = stack.pop()
            kind = type(node)
            if kind in _STATEMENTS:
                nodes.statements.append(item)
            if kind in self.visitors:
                stack += reversed(self.visitors[kind](node, context))
            elif kind is not ast.Expr or type(node.value) is not ast.Constant:
                stack += self._collect(node, context, nodes)
        return nodes

    def _collect(self, top: ast.AST, context: Context, nodes: Nodes) -> list[_Placed]:
        """Take what shares one context, and return the rest. Most of scan's time is spent here."""
        pending: list[Any] = [top]
        branching = []
        for node in pending:  # it grows
            kind = type(node)
            if kind is ast.Name:
                if type(node.ctx) is ast.Store:
                    nodes.variables.add(node.id)
                nodes.names.append((node, node.id, context))
            elif kind is ast.Attribute:
                first = node.value
                while type(first) is ast.Attribute:
                    first = first.value
                if type(first) is ast.Name:
                    nodes.names.append((node, first.id, context))
                else:
                    nodes.names.append((node, "", context))
                    pending.append(first)
            elif kind is ast.Constant:
                if type(node.value) is str:
                    nodes.texts.append((node, context))
            elif kind is ast.Call:
                nodes.calls.append((node, context))
                pending += (node.func, *node.args, *node.keywords)
            elif kind is list:
                pending += node
            elif kind in self.visitors:
                branching.append((node, context))
            else:
                if kind is ast.Subscript and type(getattr(node.slice, "value", None)) is str:
                    nodes.items.append((node, context))
                elif (kind is ast.BinOp or kind is ast.AugAssign) and type(node.op) is ast.Div:
                    nodes.divisions.append((node, context))
                elif kind is ast.arg:
                    nodes.variables.add(node.arg)
                for field in _FIELDS.get(kind, ()):
                    pending.append(getattr(node, field))
        return branching

    def _block(self, body: Sequence[ast.stmt], context: Context) -> list[_Placed]:
        placed = []
        for statement in body:
            placed.append((statement, context))
            if isinstance(statement, ast.Assert):
                context = self._having_asked(statement.test, context)
            elif isinstance(statement, ast.If):
                leaves = isinstance(statement.body[-1], (ast.Return, ast.Continue, ast.Break))
                if leaves:
                    context = self._taking(statement.test, False, context)
                elif guards.stops(statement.body[-1]):
                    context = self._having_asked(statement.test, context)
            elif context.scope and isinstance(statement, (ast.Try, ast.For, ast.While)):
                if any(isinstance(node, ast.Return) for node in _statements(statement)):
                    context = context.at_most(Risk.POSSIBLE)
        return placed

    def scope_of(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
        return self.classes.get(id(function), "") + function.name

    def _function(self, node: ast.FunctionDef, context: Context) -> list[_Placed]:
        if context.scope:  # a nested function is a branch of its parent
            inside = context.at_most(Risk.POSSIBLE)._replace(tries=())
        else:
            risk = context.risk if context.risk == Risk.HANDLED else Risk.CERTAIN
            inside = Context(self.scope_of(node), risk, (), context.tested)
        outside = [*node.decorator_list, node.args, *filter(None, [node.returns])]
        return [(part, context) for part in outside] + self._block(node.body, inside)

    def _class(self, node: ast.ClassDef, context: Context) -> list[_Placed]:
        self.classes.update((id(part), f"{node.name}.") for part in _statements(node))
        return _children(node, context)

    def _branch(self, node: ast.If | ast.IfExp | ast.While, context: Context) -> list[_Placed]:
        taken, other = (self._taking(node.test, truth, context) for truth in (True, False))
        if isinstance(node, ast.IfExp):
            return [(node.test, context), (node.body, taken), (node.orelse, other)]
        if guards.is_main_test(node.test) and not context.scope:
            taken = context._replace(scope=guards.MAIN)
        return [
            (node.test, context),
            *self._block(node.body, taken),
            *self._block(node.orelse, other),
        ]

    def _short_circuit(self, node: ast.BoolOp, context: Context) -> list[_Placed]:
        placed = []
        for value in node.values:
            placed.append((value, context))
            context = self._taking(value, isinstance(node.op, ast.And), context)
        return placed

    def _having_asked(self, test: ast.expr, context: Context) -> Context:
        asked = {
            self.optional[word].partition(".")[0] for word in self.optional.keys() & _words(test)
        }
        return context._replace(tested=context.tested | asked) if asked else context

    def _taking(self, test: ast.expr, outcome: bool, context: Context) -> Context:
        context = self._having_asked(test, context)
        if self._cannot_be(test, outcome):
            return context.at_most(Risk.HANDLED)
        if not guards.is_feature_test(_words(test)) or self._cannot_be(test, not outcome):
            return context.at_most(Risk.POSSIBLE)
        known = versions.outcome(test) if "__version__" in _words(test) else None
        if known is None:
            return context.at_most(Risk.UNCLEAR)
        return context if known == outcome else context.at_most(Risk.HANDLED)

    def _cannot_be(self, test: ast.expr, outcome: bool) -> bool:
        implied = guards.implied(test, outcome)
        return any(truth and self._is_false_here(part) for part, truth in implied)

    def _is_false_here(self, test: ast.expr) -> bool:
        """Whether it asks for a package that is absent without NVIDIA, or for a type checker."""
        if isinstance(test, ast.Call):
            asked = re.fullmatch(r"is_(\w+?)(_\d)?_available", "".join(dotted(test.func)[-1:]))
            return knowledge.is_cuda_only(asked[1] if asked else _looked_for(test))
        name = "".join(dotted(test)[-1:])
        return name == "TYPE_CHECKING" or knowledge.is_cuda_only(self.optional.get(name, ""))

    def _loop(self, node: ast.For, context: Context) -> list[_Placed]:
        inside = self._block([*node.body, *node.orelse], context.at_most(Risk.POSSIBLE))
        return [(node.target, context), (node.iter, context), *inside]

    def _with(self, node: ast.With, context: Context) -> list[_Placed]:
        inside, first = context, node.items[0].context_expr
        if isinstance(first, ast.Call) and dotted(first.func)[-1:] == ["suppress"]:
            inside = context._replace(tries=((guards.suppressed(first),), *context.tries))
        return [(item, context) for item in node.items] + self._block(node.body, inside)

    def _try(self, node: ast.Try, context: Context) -> list[_Placed]:
        handlers = tuple(map(guards.read_handler, node.handlers))
        inside = context._replace(tries=(handlers, *context.tries))
        after, rescue = context.at_most(Risk.POSSIBLE), context.at_most(Risk.POSSIBLE)
        module = _first_import(node)
        if module and guards.fate(ModuleNotFoundError, (handlers,))[0] < Risk.CERTAIN:
            self.optional.update(dict.fromkeys(_left_unusable(node), module))
            tested = context.tested | {module.partition(".")[0]}
            inside = inside._replace(tested=tested)
            if knowledge.is_cuda_only(module):
                after, rescue = context.at_most(Risk.HANDLED), context
            after = after._replace(tested=tested)
        if name := _torch_name_tried(node):  # one name for old releases, and one for new
            rescue = context.at_most(
                Risk.POSSIBLE if knowledge.missing_part(name) else Risk.HANDLED
            )
        placed = self._block(node.body, inside)
        for handler in node.handlers:
            placed += [(handler.type, rescue)] if handler.type else []
            placed += self._block(handler.body, rescue)
        return placed + self._block(node.orelse, after) + self._block(node.finalbody, context)


def _children(node: ast.AST, context: Context) -> list[_Placed]:
    return [(child, context) for child in ast.iter_child_nodes(node)]


@functools.lru_cache(maxsize=8)  # each test is asked about several times in a row
def _words(test: ast.expr) -> list[str]:
    return [getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(test)]


def _statements(parent: ast.AST) -> Iterator[ast.AST]:
    """Those inside it at any depth, but not in the functions that it defines."""
    pending = [parent]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _FUNCTIONS):
            for field in ("finalbody", "orelse", "handlers", "body"):
                pending += reversed(getattr(node, field, ()))


def _looked_for(call: ast.Call) -> str:
    if dotted(call.func)[-1:] == ["find_spec"] and call.args:
        return str(getattr(call.args[0], "value", ""))
    return ""


def _imports(body: Sequence[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Each name that is bound, with what it is."""
    for node in (inner for statement in body for inner in _statements(statement)):
        if isinstance(node, ast.Import):
            yield from ((each.asname or each.name.split(".")[0], each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (f"{node.module}." if node.module else "")
            yield from ((each.asname or each.name, module + each.name) for each in node.names)


def _first_import(node: ast.Try) -> str:
    """The import that is likeliest to fail."""
    modules = [module for _, module in _imports(node.body)]
    return next(filter(knowledge.is_cuda_only, modules), "".join(modules[:1]))


def _torch_name_tried(node: ast.Try) -> str:
    """The name of torch's that a `try` does nothing but import or read."""
    first, *others = node.body
    name = ".".join(dotted(first.value)) if isinstance(first, ast.Assign) else ""
    if isinstance(first, (ast.Import, ast.ImportFrom)) and len(first.names) == 1:
        name = _first_import(node)
    return name if name.startswith("torch.") and not others else ""


def _left_unusable(node: ast.Try) -> set[str]:
    """The names that are unbound, None or False once the import has failed."""
    names = {name for name, _ in _imports(node.body)}
    for statement in (*node.body, *node.orelse):
        if isinstance(statement, ast.Assign) and getattr(statement.value, "value", 0) is True:
            names.update(dotted(statement.targets[0])[:1])
    for handler in node.handlers:
        names -= {name for name, _ in _imports(handler.body)}
        for part in _statements(handler):
            if isinstance(part, (*_FUNCTIONS, ast.ClassDef)):
                names.discard(part.name)
            elif isinstance(part, ast.Assign):
                stored = (each for target in part.targets for each in ast.walk(target))
                targets = {each.id for each in stored if isinstance(each, ast.Name)}
                values = getattr(part.value, "elts", [part.value])
                if all(isinstance(value, ast.Constant) and not value.value for value in values):
                    names |= targets
                else:
                    names -= targets
    return names - {"self", "cls"}
