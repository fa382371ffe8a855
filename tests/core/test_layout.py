"""The shape of the package: which way imports point."""

import ast
import graphlib
import importlib.util

from harness import ROOT

PACKAGE = ROOT / "cudashim"
# From the top down. A module may import from its own layer and those below it.
LAYERS = "run __main__ _cli __init__ _api _lifecycle _provided _patches _ops _backends _device _build _catalog _core"


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def run_time_nodes(node):
    yield node
    for_types_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types_only else ast.iter_child_nodes(node):
        yield from run_time_nodes(child)


def import_graph():
    """Imports inside functions count too."""
    paths = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for node in run_time_nodes(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                targets = (f"{base}.{alias.name}" for alias in node.names)
                graph[name].update(target if target in paths else base for target in targets)
            elif isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names)
    return {name: targets.intersection(paths) - {name} for name, targets in graph.items()}


def test_imports_point_down_and_make_no_circle():
    graph = import_graph()

    def depth(name):
        return LAYERS.split().index([*name.split("."), "__init__"][1])

    upward = [
        (name, target) for name in graph for target in graph[name] if depth(target) < depth(name)
    ]
    assert upward == [] and sum(map(len, graph.values())) > 300
    graphlib.TopologicalSorter(graph).prepare()


def test_stand_ins_import_no_patch():
    edges = [(name, target) for name, targets in import_graph().items() for target in targets]
    from_stand_ins = [target for name, target in edges if name.startswith("cudashim._provided")]
    assert any(target.startswith("cudashim._ops") for target in from_stand_ins)
    assert [target for target in from_stand_ins if target.startswith("cudashim._patches")] == []
