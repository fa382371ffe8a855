"""usage: python -m compat_matrix.cann [options of compat_matrix.run]
       python -m compat_matrix.cann -- COMMAND...

Makes the environment of the torch-npu wheel and the mock, if it is not there yet. Then runs the
cases in it, or any command. With no arguments, it writes both columns of the matrix: cudashim's,
and that of the vendor's own transfer_to_npu.
"""

import os
import subprocess
import sys

from . import build

RUN = [sys.executable, "-m", "compat_matrix.run", "--mock", "--backend", "npu"]
RIVAL = ["--rival", "torch_npu.contrib.transfer_to_npu", "--suite", "core", "--suite", "libs"]


def main(arguments):
    if arguments in (["-h"], ["--help"], ["--"]):
        print(__doc__, end="")
        return 0
    try:
        os.environ.update(build.variables())
    except build.Unavailable as error:
        return f"compat_matrix.cann: {error}"
    if not arguments:
        return int(any([subprocess.call(RUN), subprocess.call([*RUN, *RIVAL])]))
    command = arguments[1:] if arguments[0] == "--" else [*RUN, *arguments]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return f"compat_matrix.cann: cannot run {command[0]!r}: {error.strerror}"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
