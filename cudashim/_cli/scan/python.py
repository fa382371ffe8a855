"""Scan Python source: resolve import aliases, then look each name and a few idioms up."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from ..._backends.base import Backend
from . import findings, knowledge
from .files import Refused
from .findings import Finding

_WORTH_A_LOOK = re.compile(
    "|".join(("torch", "cuda", "nvidia", "habana", r"\.double", *knowledge.CUDA_PACKAGES))
)
_RANK_LIKE = re.compile(r"(^|_)(rank|gpu|gpu_id|device_id|index|idx)$", re.IGNORECASE)
_CATCH_ALL = {"Exception", "BaseException"}
_CATCHES = {
    "import": {"ImportError", "ModuleNotFoundError", *_CATCH_ALL},
    "call": {"RuntimeError", "AttributeError", "OSError", "FileNotFoundError", *_CATCH_ALL},
}
_Guards = frozenset[str]  # the kinds of failure that the surrounding code is ready for


def scan(
    sources: Sequence[str], backend: Backend, cells: Sequence[int | None] = (None,)
) -> Iterator[Finding]:
    """Several sources are a notebook's cells, which share their imports."""
    scanner = _Scanner(backend)
    for source, cell in zip(sources, cells, strict=True):
        try:
            tree = ast.parse(source)
        except (RecursionError, MemoryError):
            raise Refused("nested more deeply than Python's parser allows") from None
        except (SyntaxError, ValueError) as error:
            yield _does_not_parse(source, error)._replace(cell=cell)
            continue
        if cell or _WORTH_A_LOOK.search(source):
            yield from (finding._replace(cell=cell) for finding in scanner.scan(tree))


def _does_not_parse(source: str, error: Exception) -> Finding:
    line = getattr(error, "lineno", None) or 1
    if re.search(r"\basync\s*=", "".join(source.split("\n")[line - 1 : line])):
        return Finding(
            "blocker",
            "does not parse: `async` is a keyword",
            "Write non_blocking= in place of async=.",
            line,
        )
    what = f"does not parse: {getattr(error, 'msg', error)}"[:200]
    return Finding(
        "blocker", what, "Port it to this version of Python, if the program needs it.", line
    )


def _caught(types: Sequence[ast.expr | None]) -> _Guards:
    names = set()
    for node in types:
        for part in [None] if node is None else ast.walk(node):
            names.add(
                "Exception" if part is None else getattr(part, "id", getattr(part, "attr", ""))
            )
    return frozenset(kind for kind, errors in _CATCHES.items() if errors & names)


def _is_feature_test(test: ast.expr) -> bool:
    words = " ".join(
        getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(test)
    )
    return bool(
        re.search(
            r"hasattr|find_spec|TYPE_CHECKING|(?i:version)|is_(?!available)\w+_available", words
        )
    )


class _Scanner:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.aliases: dict[str, str] = {}
        self.starred: list[str] = []
        self.variables: set[str] = set()  # these may hide an import of the same name

    def scan(self, tree: ast.AST) -> Iterator[Finding]:
        nodes = list(self._walk(tree))
        for (
            node,
            _,
        ) in nodes:  # first, since a function may use a name that is imported further down
            self._learn(node)
        for node, guards in nodes:
            kind = "import" if isinstance(node, (ast.Import, ast.ImportFrom)) else "call"
            for finding in filter(None, self._check(node)):
                finding = finding._replace(line=getattr(node, "lineno", 1))
                yield finding.guarded() if kind in guards else finding

    def _walk(self, tree: ast.AST) -> Iterator[tuple[ast.AST, _Guards]]:
        """In source order, without recursion. A dotted name is one node."""
        stack: list[tuple[ast.AST, _Guards]] = [(tree, frozenset())]
        while stack:
            node, guards = item = stack.pop()
            kind = type(node)
            if kind is ast.Name or kind is ast.Constant:
                yield item
                continue
            if isinstance(node, ast.Expr) and type(node.value) is ast.Constant:
                continue  # a docstring
            if kind in _CHECKED:
                yield item
            if isinstance(node, ast.Attribute) and _parts(node):
                continue
            protected: Sequence[ast.AST] = ()
            inner = guards
            if isinstance(node, ast.Try):
                handlers = [
                    handler
                    for handler in node.handlers
                    if not isinstance(handler.body[-1], ast.Raise)
                ]
                protected, inner = (
                    node.body,
                    guards | _caught([handler.type for handler in handlers]),
                )
            elif isinstance(node, ast.With) and "suppress" in _parts(
                getattr(node.items[0].context_expr, "func", node)
            ):
                protected, inner = node.body, guards | _caught([node.items[0].context_expr])
            elif isinstance(node, (ast.If, ast.IfExp)) and _is_feature_test(node.test):
                guards = frozenset(_CATCHES)
            inside = set(map(id, protected))
            children = list(ast.iter_child_nodes(node))
            stack += [
                (child, inner if id(child) in inside else guards) for child in reversed(children)
            ]

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                self.variables.add(node.id)
        elif isinstance(node, ast.arg):
            self.variables.add(node.arg)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self.aliases[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            for alias in node.names:
                self.aliases[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                self.starred += [node.module] * (
                    alias.name == "*" and node.module.startswith("torch.cuda")
                )
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            name = self._resolve(node.value)
            if name == "torch" or name.startswith(("torch.cuda", "torch.backends")):
                self.aliases.setdefault(node.targets[0].id, name)

    def _resolve(self, node: ast.AST) -> str:
        first, *rest = _parts(node) or [""]
        if first not in self.aliases:
            starred = (f"{module}.{first}" for module in self.starred)
            return next((name for name in starred if knowledge.is_recorded(name)), "")
        return ".".join([self.aliases[first], *rest])

    def _check(self, node: ast.AST) -> Iterator[Finding | None]:
        backend = self.backend
        if isinstance(node, (ast.Name, ast.Attribute)):
            name = self._resolve(node)
            if name.startswith(
                "torch."
            ):  # other packages are reported once, where they are imported
                finding = knowledge.about(name, backend)
                is_blocker = finding is not None and finding.severity == "blocker"
                yield None if is_blocker and self._may_not_mean(name, node) else finding
            if backend.on_host and getattr(node, "attr", "") == "is_cuda":
                yield _REPORTS_CPU
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if re.match(r"\s*(\S*/)?nvidia-smi\b", node.value):
                yield findings.nvidia_smi(0)
            elif not backend.on_host and re.fullmatch(rf"{backend.device_type}(:\d*)?", node.value):
                yield knowledge.knows_backend(backend, 0)
        elif isinstance(node, ast.Import):
            yield from (knowledge.about(alias.name, backend) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (
                knowledge.about(f"{node.module}.{alias.name}".removesuffix(".*"), backend)
                for alias in node.names
            )
        elif isinstance(node, ast.Call):
            yield self._check_call(node)
        elif (
            isinstance(node, ast.Compare)
            and backend.on_host
            and _parts(node.left)[-2:] == ["device", "type"]
        ):
            on_a_tensor = len(_parts(node.left)) > 2 and _parts(node.left)[-3] not in (
                "self",
                "args",
            )
            yield _REPORTS_CPU if on_a_tensor else None

    def _may_not_mean(self, name: str, node: ast.Name | ast.Attribute) -> bool:
        """Whether the code creates the name, or may be reading a variable that hides the import."""
        hidden = _parts(node)[0] in self.variables.difference(["torch"]) and not name.startswith(
            "torch.cuda."
        )
        return hidden or isinstance(node.ctx, ast.Store)

    def _check_call(self, call: ast.Call) -> Finding | None:
        name = self._resolve(call.func)
        if name == "torch.device" and len(call.args) == 1 and self._is_index(call.args[0]):
            what = "torch.device(<integer>) names the real device, and raises on the cpu backend"
            return Finding(
                "blocker" if self.backend.on_host else "difference",
                what,
                "Write torch.device('cuda', n).",
                0,
            )
        if name.startswith("torch.utils.cpp_extension.load"):
            texts = [str(node.value) for node in ast.walk(call) if isinstance(node, ast.Constant)]
            if any(text.endswith(".cu") for text in texts) or any(
                k.arg == "cuda_sources" for k in call.keywords
            ):
                return findings.cuda_source(0)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "double" and not call.args:
            return knowledge.float64(self.backend, 0)
        return None

    def _is_index(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return (
                _parts(node.func) == ["int"]
                or self._resolve(node.func) == "torch.cuda.current_device"
            )
        return type(getattr(node, "value", None)) is int or bool(
            _RANK_LIKE.search("".join(_parts(node)[-1:]))
        )


def _parts(node: ast.AST) -> list[str]:
    """`a.b.c` as a list, or nothing if the node is not a plain dotted name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


_CHECKED = {ast.Attribute, ast.Import, ast.ImportFrom, ast.Call, ast.Compare, ast.Assign, ast.arg}
_REPORTS_CPU = Finding(
    "difference",
    "tensors report cpu on the cpu backend, so this test is false",
    "Use --backend sim if that matters.",
    0,
)
