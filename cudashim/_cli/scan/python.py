"""Outline Python source: resolve import aliases, then look each name and a few idioms up."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Sequence

from ..._backends.base import Backend
from ..._patches.retired import syntax
from . import (
    checkpoints,
    guards,
    idioms,
    knowledge,
    large,
    late_imports,
    launchers,
    meanings,
    retired,
)
from .files import Refused
from .findings import Finding
from .guards import Context, Risk, dotted
from .outline import Import, Outline, Use
from .walk import Walker

_NEVER_LOCAL = {"torch", "numpy", *sys.stdlib_module_names}
_FEW_TEXTS = 12
_IMPORTERS = ("importlib.import_module", "__import__")
# These import whatever their data names.
_LOADERS = re.compile(r"pickle\.(loads?|Unpickler)|hydra\..*(instantiate|call)|runpy\..*")


def outline(
    sources: Sequence[str], backend: Backend, cells: Sequence[int | None] = (None,)
) -> Outline:
    """Several sources are a notebook's cells, which share their names."""
    reader = _Reader(backend)
    for source, cell in zip(sources, cells, strict=True):
        reader.cell = cell
        for piece in large.pieces(source):
            try:
                tree = _parse(piece, reader)
            except RecursionError:
                raise Refused("nested more deeply than Python's parser allows") from None
            except MemoryError:  # which is also how the parser says that its stack is full
                raise Refused("nested too deeply for Python's parser, or out of memory") from None
            except (SyntaxError, ValueError) as error:
                reader.outline.findings.append(
                    (_does_not_parse(error)._replace(cell=cell), Context())
                )
                break
            reader.read(tree, "CUDAExtension" in source)
    return reader.outline


def _parse(source: str, reader: _Reader) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        # The shim mends files, and not a notebook's cells.
        text = syntax.mended(source) if reader.cell is None and retired.is_on() else None
        if text is None:
            raise
        note = retired.served("`async=`", "Python 3.7", error.lineno or 1)
    tree = ast.parse(text)
    reader.outline.findings.append((note, Context()))
    return tree


def _does_not_parse(error: Exception) -> Finding:
    what = f"does not parse: {getattr(error, 'msg', error)}"[:200]
    advice = "Port it to this version of Python, if the program needs it."
    if re.search(r"\basync\s*=", getattr(error, "text", None) or ""):
        what = "does not parse: `async` is a keyword"
        advice = "Write non_blocking= in place of async=."
    return Finding("blocker", what, advice, getattr(error, "lineno", 1) or 1, errors=(SystemExit,))


def _module_of(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def join(module: str, member: str) -> str:
    return f"{module}.{member}" if member and module.strip(".") else module + member


class _Reader:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.outline = Outline()
        self.walker = Walker()
        self.cell: int | None = None
        self.callees: set[int] = set()  # by id
        self.assigned: dict[str, ast.expr] = {}  # each variable's last value, in any scope
        self.reassigned: set[str] = set()
        self.indices: set[str] = set()  # the variables that hold a tensor of them

    def read(self, tree: ast.Module, builds_extensions: bool) -> None:
        nodes, outline = self.walker.walk(tree), self.outline
        outline.variables |= nodes.variables
        # First, since a function may use a name that is imported further down.
        for node, context in nodes.statements:
            self._learn(node, context)
        for node, context in nodes.statements:
            if type(node) is ast.Import or type(node) is ast.ImportFrom:
                self._import(node, context)
            elif type(node) is ast.Assert or type(node) is ast.If:
                self._insists(node, context)
        self.callees = {id(call.func) for call, _ in nodes.calls}
        known = {*outline.aliases, *outline.scopes, *self.walker.optional}
        for call, context in nodes.calls:
            self._call(call, context)
            if builds_extensions:
                outline.extensions += idioms.extension_name(call)
        for node, first, context in nodes.names:
            if first in known or outline.starred or (first == "self" and id(node) in self.callees):
                self._name(node, context)
        for node, context in nodes.texts:
            self._add(idioms.in_text(node.value, self.backend), node, context)
            if node.value.endswith(".cu"):
                outline.cuda_sources.add(node.value)
            elif "." in node.value or "_" in node.value or outline.late_imports:
                if late_imports.MODULE_NAME.fullmatch(node.value):
                    outline.module_texts.append(Use(node.value, context, node.lineno, self.cell))
        if outline.path_additions and len(nodes.texts) < _FEW_TEXTS:  # a helper such as _init_paths
            outline.path_additions += [
                node.value for node, _ in nodes.texts if node.value.isidentifier()
            ]
        for node, context in nodes.items:
            self._keep(outline.launcher_signs, launchers.sign_in_item(node), node, context)
        for node, context in nodes.divisions if self.indices else ():
            self._add(meanings.in_division(node, self.indices), node, context)
        outline.is_script |= any(map(idioms.does_work, tree.body))
        self.assigned = {}  # or it would keep the tree alive

    def _keep(self, uses: list[Use], name: str, node: ast.expr, context: Context) -> None:
        if name:
            uses.append(Use(name, context, node.lineno, self.cell))

    def _add(self, finding: Finding | None, node: ast.expr | ast.stmt, context: Context) -> None:
        if finding:
            finding = finding._replace(line=node.lineno, cell=self.cell)
            self.outline.findings.append((finding, context))

    def _learn(self, node: ast.AST, context: Context) -> None:
        outline = self.outline
        if type(node) is ast.Assign:
            self.indices.update(meanings.index_names(node))
        if type(node) is ast.Import:
            for alias in node.names:
                top = alias.name.partition(".")[0]
                outline.aliases[alias.asname or top] = alias.name if alias.asname else top
        elif type(node) is ast.ImportFrom:
            for alias in node.names:
                if alias.name == "*":
                    outline.starred.append(_module_of(node))
                else:
                    outline.aliases[alias.asname or alias.name] = join(_module_of(node), alias.name)
        elif type(node) is ast.Assign and type(node.targets[0]) is ast.Name:
            self.reassigned.update(self.assigned.keys() & {node.targets[0].id})
            self.assigned[node.targets[0].id] = node.value
            name = self._resolve(dotted(node.value))
            if name == "torch" or name.startswith(("torch.cuda", "torch.backends")):
                outline.aliases.setdefault(node.targets[0].id, name)
        elif type(node) is ast.ClassDef and not context.scope:
            outline.scopes.add(node.name)
            outline.classes.add(node.name)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and not context.scope:
            outline.scopes.add(self.walker.scope_of(node))

    def _resolve(self, parts: list[str]) -> str:
        if parts and parts[0] in self.outline.aliases:
            return ".".join([self.outline.aliases[parts[0]], *parts[1:]])
        for module in self.outline.starred if parts else ():
            if module.startswith("torch.cuda") and knowledge.is_recorded(f"{module}.{parts[0]}"):
                return f"{module}.{parts[0]}"
        return ""

    def _import(self, node: ast.Import | ast.ImportFrom, context: Context) -> None:
        for alias in node.names:
            module, member = alias.name, ""
            if isinstance(node, ast.ImportFrom):
                module, member = _module_of(node), alias.name.strip("*")
            self.outline.imports.append(Import(module, member, context, node.lineno, self.cell))

    def _name(self, node: ast.Name | ast.Attribute, context: Context) -> None:
        parts = dotted(node)
        if not parts:
            return
        first, name, called = parts[0], self._resolve(parts), id(node) in self.callees
        if name.startswith("torch."):  # other packages are reported where they are imported
            finding = knowledge.about(name, self.backend)
            if finding and not (finding.severity == "blocker" and self._may_not_mean(name, node)):
                self._add(finding, node, context)
        elif name.startswith(("pickle.", "hydra.", "runpy.")):
            self._keep(
                self.outline.late_imports, "*" * bool(_LOADERS.fullmatch(name)), node, context
            )
        elif name.partition(".")[0] in retired.PACKAGES and len(parts) > 1:
            finding = retired.about(name)
            if finding and not (finding.severity == "blocker" and self._may_not_mean(name, node)):
                self._add(finding, node, context)
        elif first == "self" and len(parts) == 2 and called:
            method = f"{context.scope.partition('.')[0]}.{parts[1]}"
            if method in self.outline.scopes:
                self.outline.references.add((method, True, context))
        elif name or first in self.outline.scopes or (called and self.outline.starred):
            if name.partition(".")[0] not in _NEVER_LOCAL:
                self.outline.references.add((".".join(parts), called, context))
        if first in self.walker.optional and (called or len(parts) > 1):
            at_import = context == Context()
            self._demand(
                first, "uses", node, context if at_import else context.at_most(Risk.UNCLEAR)
            )

    def _may_not_mean(self, name: str, node: ast.Name | ast.Attribute) -> bool:
        """Whether the code creates the name, or may be reading a variable that hides the import."""
        first = dotted(node)[0]
        hidden = first != "torch" and first in self.outline.variables
        return (hidden and not name.startswith("torch.cuda.")) or isinstance(node.ctx, ast.Store)

    def _call(self, call: ast.Call, context: Context) -> None:
        if context.scope == guards.MAIN:  # as in `fire.Fire(main)` and `mp.spawn(worker)`
            self.callees.update(map(id, call.args[:1]))
        parts = dotted(call.func)
        name = self._resolve(parts) or "".join(parts[:1])
        outline = self.outline
        self._add(idioms.in_call(name, call, self.backend), call, context)
        self._add(meanings.in_call(name, call), call, context)
        self._keep(outline.launcher_signs, launchers.sign_in_call(call), call, context)
        if "save" in name or "save" in "".join(parts[-1:]):
            saved = checkpoints.object_saved(
                name if "save" in name else parts[-1], call, self.assigned
            )
            self._keep(outline.objects_saved, saved, call, context)
        if checkpoints.is_guarded_load(name, call):
            self._keep(outline.loads, name, call, context)
        outline.parses_arguments |= idioms.parses_arguments(call)
        if idioms.builds_unnamed_sources(name, call):
            self.outline.builds.append(Use(name, context, call.lineno, self.cell))
        elif name.startswith("sys.path."):
            self.outline.path_additions += ["", *idioms.texts_in(call)]
        elif name in _IMPORTERS and call.args:
            self._import_by_name(call, context)

    def _import_by_name(self, call: ast.Call, context: Context) -> None:
        known = {k: v for k, v in self.assigned.items() if k not in self.reassigned}
        module = late_imports.pattern_of(call.args[0], known)
        package = [
            *call.args[1:2],
            *(each.value for each in call.keywords if each.arg == "package"),
        ]
        if module.startswith(".") and package and isinstance(package[0], ast.Constant):
            module = str(package[0].value) + module
        if "*" in module or not module:
            self._keep(self.outline.late_imports, module or "*", call, context)
        else:
            self.outline.imports.append(Import(module, "", context, call.lineno, self.cell))

    def _insists(self, node: ast.Assert | ast.If, context: Context) -> None:
        """An assertion, or a branch that only stops the program."""
        if isinstance(node, ast.Assert):
            required = guards.implied(node.test, True)
        elif guards.stops(node.body[-1]):
            required = guards.implied(node.test, False)
            if not required:  # `if wanted and not HAS_IT: raise`
                context = context.at_most(Risk.POSSIBLE)
                required = [(part, not truth) for part, truth in guards.implied(node.test, True)]
        else:
            return
        for part, truth in required:
            if truth and isinstance(part, ast.Name) and part.id in self.walker.optional:
                self._demand(part.id, "insists on", node, context)

    def _demand(self, name: str, how: str, node: ast.expr | ast.stmt, context: Context) -> None:
        module = self.walker.optional[name]
        if module.partition(".")[0] not in context.tested:
            self.outline.imports.append(Import(module, "", context, node.lineno, self.cell, how))
