"""For each line on stdin, fork and run that script. The device has not been started, so each child is a fresh user."""

import gc
import json
import os
import signal
import sys

import pytest  # noqa: F401
import torch._dynamo  # noqa: F401  (every optimizer imports it)

from cudashim._cli import run

gc.freeze()  # or each child spends a second on it at exit
for line in sys.stdin:
    script, folder = json.loads(line)
    child = os.fork()
    if child == 0:
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
else:
    sys.exit()

signal.alarm(240)
os.chdir(folder)
for descriptor, name in ((1, "out"), (2, "err")):
    os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
run.main([script])
