"""Write REPOSITORIES.md from the results: python -m compat_matrix.repositories.render

Given the path of a version 1 file, which recorded only imports, it prints that file's table.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ..render import as_text, table
from . import advice
from .chosen import CHOSEN, RESERVES
from .row import Row, load
from .run import RESULTS, VERSION

HERE = Path(__file__).parent
PAGE = HERE.parent / "REPOSITORIES.md"
HEADER = "<!-- Written by `python -m compat_matrix.repositories.render`. Edit method.md there. -->"
_VERDICTS = {"stand-ins": "runs with stand-ins", "host-kernels": "runs with kernels on the host"}
_STEPS = ("train", "resume", "infer")


def read(path: Path, version: int = VERSION) -> dict:
    result = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(result, dict) or result.get("version") != version:
        raise ValueError(f"{path} is not a version {version} result for repositories")
    return result


def needs_shim(result: dict) -> bool:
    """No baseline is run for a repository that did not install."""
    return result.get("baseline", True) is not None


def agrees(result: dict) -> bool:
    verdict = advice.verdict(result)["verdict"]
    return verdict != "unknown" and (verdict == "blocked") == bool(result["stopped"])


def _link(row: Row) -> str:
    return f"[{as_text(row.name)}](https://github.com/{row.name}/tree/{row.commit})"


def _step(row: Row, result: dict, kind: str) -> str:
    if not any(step.kind == kind for step in row.steps):
        return "has none"
    if (result["stopped"] or {}).get("step") == kind:
        return "**stops**"
    shown = next((step for step in reversed(result["steps"]) if step["kind"] == kind), None)
    if not shown:
        return "not reached"
    text = " → ".join(f"{loss:g}" for loss in shown.get("loss", ())) or "yes"
    return text + " †" * shown["trusted"]


def _outcome(row: Row, result: dict) -> tuple[str, ...]:
    stop = result["stopped"]
    install = "**stops**" if stop and stop["step"] == "install" else "yes"
    return install, *(_step(row, result, kind) for kind in _STEPS)


def _host_line(row: Row, result: dict) -> tuple[str, ...]:
    traits = [result["last_changed"][:4], *["own kernels"] * row.own_kernels]
    traits += [f"{row.devices} GPUs"] * (row.devices > 1)
    verdict = advice.verdict(result)["verdict"]
    verdict = _VERDICTS.get(verdict, verdict) + ("" if agrees(result) else ": **wrong**")
    kernels = sum(step["kernels"] or 0 for step in result["steps"])
    return _link(row), ", ".join(traits), *_outcome(row, result), f"{kernels:,}", verdict


def _stop(stop: dict | None) -> str:
    return f"{stop['step']}: {as_text(stop['line'])}" if stop else "**finishes**"


def _how(row: Row, result: dict) -> tuple[str, ...]:
    provided = sorted({name for said in result["scan"].values() for name in said["provide"]})
    return (
        f"[{as_text(row.short_name)}](repositories/results/{row.short_name}-cpu.json)",
        as_text(result["base"]["torch"]),
        as_text("; ".join(result["install"]) or "nothing"),
        as_text(", ".join(provided)),
        as_text(row.note),
    )


def page(rows: list[Row], results: list[dict]) -> str:
    def on(backend: str) -> list[tuple[Row, dict]]:
        found = {each["name"]: each for each in results if each["backend"] == backend}
        return [(row, found[row.name]) for row in rows if row.name in found]

    host, npu = on("cpu"), on("npu")
    counted = [(row, result) for row, result in host if needs_shim(result)]
    finished = sum(not result["stopped"] for _, result in counted)
    waiting = [row for row in rows if row not in dict(host)]
    not_run = f" {len(waiting)} have not been run yet, and count as unfinished." * bool(waiting)
    dates = sorted({result["date"] for result in results})
    steps = ("Install", "Train", "Resume", "Infer")
    stops = [
        (as_text(row.short_name), result["backend"], _stop(result["stopped"]))
        for row, result in (*host, *npu)
        if result["stopped"]
    ]
    baselines = [
        (as_text(row.short_name), _stop(result["baseline"]))
        for row, result in host
        if "baseline" in result
    ]
    parts = [
        f"{HEADER}\n# Popular repositories\n",
        f"**{finished} of {len(counted) + len(waiting)} CUDA-only repositories finish their whole"
        f" job** on the host device, with no edit: install, train, resume and infer.{not_run}\n"
        "None of them finishes without the shim. Scan's verdict is right for"
        f" {sum(agrees(each) for _, each in counted)} of the {len(counted)} that were run."
        " On the torch-npu wheel over a mock runtime,"
        f" {sum(not each['stopped'] for _, each in npu)}"
        f" of the {len(npu)} tried finish.\nNone was run on an accelerator."
        f" Measured on {' to '.join(dict.fromkeys(dates[:1] + dates[-1:]))}: see"
        " [the method](#method).\n",
        "## On the host device\n\nTwo numbers are the loss at a step's start and end."
        " † marks a step that needs `TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1` to load the job's own"
        " files.\n",
        table(
            ("Repository", "Last changed", *steps, "Kernels on the device", "Scan says"),
            [_host_line(*each) for each in counted],
        ),
        *[f"Not run yet: {', '.join(map(_link, waiting))}.\n"] * bool(waiting),
        "## On the torch-npu wheel\n",
        table(("Repository", *steps), [(_link(row), *_outcome(row, each)) for row, each in npu]),
        "## What stopped them\n",
        table(("Repository", "Backend", "Line"), stops) if stops else "Nothing.\n",
        "## Without the shim\n\nOne that finishes here is not counted above.\n",
        table(("Repository", "Stops at"), baselines),
        "## What was run\n\nEach link leads to the commands, and to every package installed.\n",
        table(
            ("Repository", "torch", "Scan said to install", "Provided", "Notes"),
            [_how(*each) for each in host],
        ),
        (HERE / "method.md").read_text(encoding="utf-8"),
    ]
    return "\n".join(parts)


def current() -> str:
    rows = {row.name: row for row, _ in load().values()}
    results = [read(path) for path in sorted(RESULTS.glob("*.json"))]
    replaced = sum(not needs_shim(result) for result in results)
    return page([rows[name] for name in (*CHOSEN, *RESERVES[:replaced]) if name in rows], results)


def table_of_imports(path: Path) -> str:
    lines = [
        map(as_text, (name, row["verdict"], "yes" if row["imported"] else f"no: {row['failure']}"))
        for name, row in read(path, version=1)["repositories"].items()
    ]
    return table(("Repository", "Scan says", "Imports"), lines)


if __name__ == "__main__":
    try:
        if sys.argv[1:]:
            print(table_of_imports(Path(sys.argv[1])), end="")
        else:
            PAGE.write_text(current(), encoding="utf-8")
    except (OSError, ValueError) as error:
        sys.exit(f"compat_matrix.repositories.render: {error}")
