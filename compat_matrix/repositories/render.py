"""Write REPOSITORIES.md from the results: python -m compat_matrix.repositories.render"""

from ..render import as_text, table
from .run import HERE, read

PAGE = HERE.parent / "REPOSITORIES.md"
HEADER = "<!-- Written by `python -m compat_matrix.repositories.render`. Edit method.md there. -->"
_VERDICTS = {"stand-ins": "runs with stand-ins", "host-kernels": "runs with kernels on the host"}
_SHOWN_PACKAGES = ("torch", "torchvision", "triton", "numpy", "transformers", "diffusers", "timm")


def agrees(row):
    return row["verdict"] != "unknown" and (row["verdict"] != "blocked") == row["imported"]


def is_false_runs(row):
    """Not where it lacked a package that scan said to install: that decides nothing."""
    as_warned = any(f"named '{name}'" in (row["failure"] or "") for name in row["not_installed"])
    return row["verdict"] not in ("blocked", "unknown") and not (row["imported"] or as_warned)


def _counts(name, rows):
    plain = sum(row["imported"] and not row["provide"] for row in rows)
    imported, agreeing = sum(row["imported"] for row in rows), sum(map(agrees, rows))
    share = f"{agreeing} ({agreeing / max(len(rows), 1):.0%})"
    return name, len(rows), imported, plain, share, sum(map(is_false_runs, rows))


def _line(row):
    link = f"https://github.com/{row['name']}/tree/{row['commit']}"
    verdict = _VERDICTS.get(row["verdict"], row["verdict"])
    if row["blocked_by"]:
        verdict += f" by {row['blocked_by']}"
    elif row["not_installed"]:
        verdict += f", once {', '.join(row['not_installed'])} is installed"
    elif row["unless"]:
        verdict += f" (lines that may stop it: {row['unless']})"
    return (
        f"[{as_text(row['name'])}]({link}) {row['commit'][:7]}",
        as_text(row["entry"]),
        as_text(verdict),
        as_text(", ".join(row["provide"])),
        "yes" if row["imported"] else f"no: {as_text(row['failure'])}",
        "yes" if agrees(row) else "**no**",
    )


def page(listed, results):
    rows = [{**each, **results["repositories"][each["name"]]} for each in listed["repositories"]]
    groups = {
        "Seen while scan was written": [row for row in rows if not row["held_out"]],
        "Held out": [row for row in rows if row["held_out"]],
    }
    versions = ", ".join(f"{name} {results['packages'].get(name)}" for name in _SHOWN_PACKAGES)
    totals = ("", "Repositories", "Start", "With nothing provided", "Scan agrees", 'False "runs"')
    columns = ("Repository", "Entry point", "Scan says", "Provided", "Imports", "Agrees")
    parts = [
        f"{HEADER}\n# Popular repositories\n",
        f"**{sum(row['imported'] for row in rows)} of {len(rows)} start unmodified**: the entry"
        " point is imported under the shim, on the simulator.\nNone was run any further, and none on"
        " hardware. See [the method](#method).\n",
        table(totals, [_counts(name, each) for name, each in {**groups, "All": rows}.items()]),
        f"Measured on {results['date']}, with Python {results['python']},\n{as_text(versions)}.\n",
        *(f"## {name}\n\n{table(columns, map(_line, each))}" for name, each in groups.items()),
        (HERE / "method.md").read_text(encoding="utf-8"),
    ]
    return "\n".join(parts)


def current():
    return page(read(HERE / "list.json"), read(HERE / "results.json"))


if __name__ == "__main__":
    PAGE.write_text(current(), encoding="utf-8")
