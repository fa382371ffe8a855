"""Write each suite's page from its result file: python -m compat_matrix.project_tests.render"""

import json
from pathlib import Path

from . import suites, tables

RESULTS = Path(__file__).parent / "results"


def page(name, record):
    suite = suites.load(name)
    command = f"python -m compat_matrix.project_tests {name} PATH/TO/CHECKOUT"
    source = f"The tests of {suite.repository} at {tables.code(suite.revision)}, unmodified"
    if suite.flags:
        source += f", under {tables.code(' '.join(suite.flags))}"
    source += ". [The method](../README.md) says what is counted."
    if suite.sample:
        source += f" Of each test function, up to {suite.sample} combinations of parameters are"
        source += f" drawn, with seed {record['seed']}."
    install = f"pip install {' '.join(suite.needs)}\n" if suite.needs else ""
    parts = [
        f"# {suite.title}",
        "<!-- Written by `python -m compat_matrix.project_tests.render`. -->",
        source,
        f"```sh\n{install}{command}\n```",
        suite.notes.strip(),
        tables.sections(record, suite.judge),
    ]
    return "\n\n".join(filter(None, parts))


def pages():
    """The path and the text of every suite's page."""
    for path in sorted(RESULTS.glob("*.json")):
        yield path.with_suffix(".md"), page(path.stem, json.loads(path.read_text()))


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
