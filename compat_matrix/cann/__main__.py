"""Run a command with the real torch-npu wheel over the mock."""

import os
import sys

from . import build

os.environ.update(build.variables())
os.execvp(sys.argv[1], sys.argv[1:])
