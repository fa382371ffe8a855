"""A worker's half of the harness: fork for each test that is asked for, and say how it ended.

Requests and answers are JSON lines, on what were stdin and stdout.
"""

import contextlib
import faulthandler
import gc
import json
import os
import signal
import sys
import tempfile
import time


def take_pipes():
    """Keep the tests away from the pipes to the harness, and move to the scratch folder."""
    pipes = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.chdir(os.environ["TMPDIR"])
    return pipes


def wait_for(child, timeout):
    """Its exit status, or None if it had to be killed."""
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            time.sleep(0.01)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)


def run_in_child(run, log, timeout):
    """A crash or a hang costs this test only, and nothing that it started outlives it."""
    with tempfile.TemporaryFile("w+") as outcome:
        child = os.fork()
        if child == 0:
            try:
                os.setsid()
                output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
                os.dup2(output, 1)
                os.dup2(output, 2)
                faulthandler.enable()
                faulthandler.dump_traceback_later(timeout * 0.9)
                pid = os.getpid()
                found = run()
                if os.getpid() == pid:
                    print(json.dumps(found), file=outcome, flush=True)
                sys.stdout.flush()
            finally:
                os._exit(0)
        status = wait_for(child, timeout)
        outcome.seek(0)
        if text := outcome.read():
            return json.loads(text)
    if status is None:
        return "failed", f"did not end within {timeout:g} seconds"
    if status < 0:
        return "failed", f"crashed with {signal.Signals(-status).name}"
    return "failed", f"exited with status {status} before it finished"


def serve(pipes, tests, total=None):
    """`tests` has a function for each name. `total` is how many they were drawn from."""
    requests, answers = pipes
    gc.freeze()
    print(json.dumps([list(tests), total or len(tests)]), file=answers, flush=True)
    for line in requests:
        name, log, timeout = json.loads(line)
        print(json.dumps(run_in_child(tests[name], log, timeout)), file=answers, flush=True)
    os._exit(0)
