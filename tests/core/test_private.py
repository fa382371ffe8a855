"""torch's private names stand in one table, which this torch must bear out."""

import ast
import re

import pytest
from harness import ROOT

from cudashim._core import private

SOURCES = [
    path
    for path in (ROOT / "cudashim").rglob("*.py")
    if "_device" not in path.parts and path.name != "private.py"
]
COMPILERS = ("torch._dynamo", "torch._inductor", "torch._export", "torch._functorch", "torch.ops")


def test_this_torch_has_every_name_and_each_is_used():
    listed = {name.lstrip("_") for names in private.NAMES.values() for name in names.split()}
    used = {
        name
        for path in SOURCES
        for name in re.findall(r"\bprivate\.([A-Za-z]\w*)", path.read_text())
    }
    assert used - {"TESTED_TORCH", "py"} == listed
    assert [name for name in listed if not hasattr(private, name)] == []


def nodes_that_run(node):
    """Without what only mypy reads."""
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    annotations = [getattr(node, field, None) for field in ("annotation", "returns")]
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        if child not in annotations:
            yield from nodes_that_run(child)


def test_no_other_file_reaches_for_one():
    found = []
    for path in SOURCES:
        for node in nodes_that_run(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and not node.level:
                found += [(path.name, f"{node.module}.{alias.name}") for alias in node.names]
            elif isinstance(node, ast.Attribute):
                found.append((path.name, ast.unparse(node)))
    is_private = re.compile(r"torch(\.[a-z]\w*)*\._[A-Za-z][\w.]*").fullmatch
    assert [use for use in found if is_private(use[1]) and not use[1].startswith(COMPILERS)] == []


def test_a_missing_name_says_what_to_do(monkeypatch):
    monkeypatch.delattr("torch._C._has_mps")
    with pytest.raises(AttributeError, match=r"needs torch\._C\._has_mps.*Upgrade"):
        private.has_mps  # noqa: B018
