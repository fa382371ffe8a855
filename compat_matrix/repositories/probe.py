"""Import one entry point under the shim, without starting its work: probe.py (SCRIPT | MODULE)"""

import ast
import importlib.util
import itertools
import os
import sys


def import_only(path, name):
    """A script with no `__main__` test would start training, so it ends at its last import."""
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    if not any(
        isinstance(node, ast.If) and "__name__" in ast.dump(node.test) for node in tree.body
    ):
        # An import that comes after the command line has been read is part of the work.
        tree.body = list(itertools.takewhile(lambda n: "parse_args" not in ast.dump(n), tree.body))
        imports = (ast.Import, ast.ImportFrom)
        del tree.body[max(n for n, node in enumerate(tree.body) if isinstance(node, imports)) + 1 :]
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
    sys.modules[name] = module
    exec(compile(tree, path, "exec"), vars(module))


def main(entry):
    sys.argv = [entry]
    if entry.endswith(".py"):
        sys.path[0] = os.path.dirname(os.path.abspath(entry))
        import_only(os.path.abspath(entry), "entry_point")
    else:
        sys.path[0] = os.getcwd()
        spec = importlib.util.find_spec(entry)
        if spec.submodule_search_locations:
            spec = importlib.util.find_spec(f"{entry}.__main__")
        import_only(spec.origin, spec.name)

    import torch

    import cudashim

    print("\nprobe: imported, on", cudashim.real_device(torch.ones(1).cuda()).type)


if __name__ == "__main__":
    main(sys.argv[1])
