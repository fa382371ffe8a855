"""Run another project's own tests under the shim, and record how each ended."""

import argparse
import importlib.util
import subprocess
from pathlib import Path

from . import driver, render, suites, tables


def parse_arguments():
    parser = argparse.ArgumentParser("python -m compat_matrix.project_tests", description=__doc__)
    add = parser.add_argument
    add("suite", help=f"one of {', '.join(suites.names())}; or a module's dotted name")
    add("checkout", type=Path, help="the project's source, at the revision that the suite names")
    add("files", nargs="*", help="files in the checkout; by default the suite's")
    add("--seed", type=int, default=0, help="of the samples")
    driver.add_options(parser)
    options = parser.parse_intermixed_args()
    try:
        suite = suites.load(options.suite)
    except ModuleNotFoundError as error:
        parser.error(f"{error}. The suites are {', '.join(suites.names())}.")
    options.files = options.files or suite.files
    for name in (*options.files, *suite.borrowed.values()):
        if not (options.checkout / name).is_file():
            parser.error(
                f"{options.checkout} has no {name}. "
                f"Give a checkout of {suite.repository} at {suite.revision}."
            )
    if missing := [name for name in suite.needs if not importlib.util.find_spec(name)]:
        parser.error(f"these tests need {', '.join(missing)}. Install that first.")
    options.output = options.output or str(render.RESULTS / f"{options.suite}.json")
    driver.check_outputs(parser, options)
    return suite, options


def commit_of(checkout):
    """None for a folder that is not itself a git checkout, such as an unpacked release."""
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", checkout, "rev-parse", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def main():
    suite, options = parse_arguments()
    checkout = options.checkout.resolve()
    record = driver.open_record(options, commit=commit_of(checkout), seed=options.seed)
    run = driver.Driver(record, options, suite.judge, suite.flags, suite.environment)
    totals = record.setdefault("totals", {})
    for name in options.files:
        arguments = options.suite, checkout, name, options.seed
        totals[name] = run.run_file(name, f"{__package__}.worker", *arguments)
        run.save()
    path = Path(options.output).resolve()
    if path == (render.RESULTS / f"{options.suite}.json").resolve():
        path.with_suffix(".md").write_text(render.page(options.suite, record))
    print(tables.summary(record, suite.judge))


if __name__ == "__main__":
    main()
