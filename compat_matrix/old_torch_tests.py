"""Run an old torch's own tests of the names that cudashim restores, on today's torch.

    python -m cudashim.run --backend cpu -m compat_matrix.old_torch_tests FOLDER

FOLDER is conda-forge's package of torch 1.6, unpacked, which carries its test files. Those import
helpers that are gone, so only the tests' own methods and their makers of random matrices are taken,
unchanged, and put on today's `TestCase`.
A test that takes a device gets `cuda`.
"""

import ast
import contextlib
import re
import sys
import unittest
import warnings
from pathlib import Path

import torch
from torch.testing._internal import common_dtype, common_utils
from torch.testing._internal.common_utils import TestCase

RESTORED = {
    "test_torch.py": r"""fft_ifft_rfft_irfft|fft_input_modification|stft|(batch_)?istft.*|symeig|eig
        |solve(_batched.*)?|lstsq|matrix_rank|masked_(fill|scatter|select)""",
    "test_autograd.py": r"fft_ifft_rfft_irfft|(sym)?eig(_no_eigenvectors|_complex_eigenvalues)?",
}


def _names_of(tree):
    """The file's globals, as far as today's torch has them."""
    names = {"__name__": "old_tests"}
    for node in tree.body:
        is_from = isinstance(node, ast.ImportFrom)
        parts = [ast.ImportFrom(node.module, [a], 0) for a in node.names] if is_from else [node]
        for part in parts:
            is_guarded_import = isinstance(part, ast.If) and "import " in ast.unparse(part)
            if is_guarded_import or isinstance(part, (ast.Import, ast.ImportFrom, ast.FunctionDef)):
                with contextlib.suppress(Exception):
                    exec(ast.unparse(part), names)
    return names


def _dtypes(method, names):
    for decorator in method.decorator_list:
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func) == "dtypes":
            return eval(f"[{', '.join(map(ast.unparse, decorator.args))}]", names)
    return [None]


def _tests_in(path):
    """Each test's name, and a function that runs it."""
    tree = ast.parse(path.read_text())
    names, wanted = _names_of(tree), re.compile(f"test_({RESTORED[path.name]})", re.VERBOSE)
    for suite in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        methods = [node for node in suite.body if isinstance(node, ast.FunctionDef)]
        chosen = {m.name: (m, _dtypes(m, names)) for m in methods if wanted.fullmatch(m.name)}
        if not chosen:
            continue
        for method in methods:  # the other decorators only skip, or choose devices
            kept = (each for each in method.decorator_list if ast.unparse(each) == "staticmethod")
            method.decorator_list = list(kept)
        members = {"device_type": "cuda"}
        exec(compile(ast.Module(methods, []), str(path), "exec"), names, members)
        kind = names[suite.name] = type(suite.name, (TestCase,), members)
        for name, (method, dtypes) in chosen.items():
            takes_device = any(argument.arg == "device" for argument in method.args.args)
            for dtype in dtypes:
                arguments = ["cuda"] * takes_device + [dtype] * (dtype is not None)
                yield f"{path.name} {name} {dtype or ''}", getattr(kind(name), name), arguments


def main():
    warnings.simplefilter("ignore")
    torch.testing.get_all_dtypes = common_dtype.get_all_dtypes  # a helper that has moved
    package, outcomes = Path(sys.argv[1]), []
    (helpers,) = package.glob("lib/*/site-packages/torch/testing/_internal/common_utils.py")
    for node in ast.parse(helpers.read_text()).body:
        if getattr(node, "name", "").startswith("random_") and not hasattr(common_utils, node.name):
            exec(ast.unparse(node), vars(common_utils))
    for file in RESTORED:
        # As the old test_autograd.py sets it.
        torch.set_default_dtype(torch.float64 if "autograd" in file else torch.float32)
        for name, test, arguments in _tests_in(package / "info/test/test" / file):
            torch.manual_seed(1234)
            try:
                test(*arguments)
                outcome = "passed"
            except unittest.SkipTest as skip:
                outcome = f"skipped: {skip}"
            except Exception as error:
                outcome = f"failed: {type(error).__name__}: {' '.join(str(error).split())[:160]}"
            outcomes.append(outcome.partition(":")[0])
            print(name, outcome, flush=True)
    print({kind: outcomes.count(kind) for kind in ("passed", "failed", "skipped")})


if __name__ == "__main__":
    main()
