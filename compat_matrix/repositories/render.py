"""Write REPOSITORIES.md from the results: python -m compat_matrix.repositories.render"""

from ..render import as_text, table
from .run import HERE, NEEDS_NETWORK, TIMED_OUT, read

PAGE = HERE.parent / "REPOSITORIES.md"
HEADER = "<!-- Written by `python -m compat_matrix.repositories.render`. Edit method.md there. -->"
_VERDICTS = {"stand-ins": "runs with stand-ins", "host-kernels": "runs with kernels on the host"}
_OUTCOMES = ("agrees", "undecided", 'false "runs"', 'false "blocked"')
_SHOWN_PACKAGES = ("torch", "torchvision", "triton", "numpy", "transformers", "diffusers", "timm")


def agrees(row):
    return row["verdict"] != "unknown" and (row["verdict"] != "blocked") == row["imported"]


def outcome(row):
    """A failure for want of time, the network or a package that scan named is a draw."""
    if agrees(row):
        return "agrees"
    missing = [f"named '{name}'" for name in row["not_installed"]]
    excuses = [NEEDS_NETWORK, "load it from 'https://", TIMED_OUT, *missing]
    if row["verdict"] == "unknown" or any(each in (row["failure"] or "") for each in excuses):
        return "undecided"
    return 'false "blocked"' if row["imported"] else 'false "runs"'


def _counts(name, rows):
    plain = sum(row["imported"] and not row["provide"] for row in rows)
    agreeing, *others = (sum(outcome(row) == each for row in rows) for each in _OUTCOMES)
    share = f"{agreeing} ({agreeing / max(len(rows), 1):.0%})"
    return name, len(rows), sum(row["imported"] for row in rows), plain, share, *others


def _line(row):
    link = f"https://github.com/{row['name']}/tree/{row['commit']}"
    verdict = _VERDICTS.get(row["verdict"], row["verdict"])
    if row["blocked_by"]:
        verdict += f" by {row['blocked_by']}"
    elif row.get("to_replace"):
        verdict += f", until the {', '.join(row['to_replace'])} that it asks for is installed"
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
        outcome(row) if agrees(row) else f"**{outcome(row)}**",
    )


def page(listed, results):
    rows = [{**each, **results["repositories"][each["name"]]} for each in listed["repositories"]]
    groups = {
        "Used to adjust scan": [row for row in rows if not row["held_out"]],
        "Held out": [row for row in rows if row["held_out"]],
    }
    versions = ", ".join(f"{name} {results['packages'].get(name)}" for name in _SHOWN_PACKAGES)
    totals = (
        "",
        "Repositories",
        "Start",
        "Start with nothing provided",
        *(f"Scan: {each}" for each in _OUTCOMES),
    )
    columns = ("Repository", "Entry point", "Scan says", "Provided", "Imports", "Scan")
    parts = [
        f"{HEADER}\n# Popular repositories\n",
        f"**{sum(row['imported'] for row in rows)} of {len(rows)} start unmodified**: the entry"
        " point is imported under the shim, on the simulator.\nNone was run any further,"
        " and none on hardware. See [the method](#method).\n",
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
