"""Run scripts in forks of an interpreter that has torch loaded, which is quicker than new ones.

The device has not been started, so each fork is a fresh user.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

TIME_LIMIT = 400  # seconds for one script


class ForkServer:
    def __init__(self, runner, environment, preload=()):
        """`runner` is the command that would run a script, up to the script's name."""
        command = [*runner, __file__, *preload]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=environment, text=True, **pipes)
        self.close = weakref.finalize(self, self._process.communicate)  # also when dropped

    def run(self, script, folder):
        print(json.dumps([str(script), str(folder)]), file=self._process.stdin, flush=True)
        status = int(self._process.stdout.readline())
        output = (Path(folder, name).read_text() for name in ("out", "err"))
        return subprocess.CompletedProcess(script, status, *output)


def serve():
    """Returns only in a fork, with the script that it is to run."""
    for module in ("torch._dynamo", *sys.argv[1:]):  # every optimizer imports Dynamo
        __import__(module)
    gc.freeze()  # or each child spends a second on it at exit
    for line in sys.stdin:
        script, folder = json.loads(line)
        child = os.fork()
        if child == 0:
            signal.alarm(TIME_LIMIT)
            os.chdir(folder)
            for descriptor, name in ((1, "out"), (2, "err")):
                os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
            return script
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    gc.unfreeze()  # or extensions report what was frozen as leaked
    sys.exit()


if __name__ == "__main__":
    from cudashim._cli import run

    run.main([serve()])
