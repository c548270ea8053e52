"""Running the real `hedgerow` command."""

import socket
import subprocess
import sys
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "hedgerow"]


def hedgerow(*arguments, expect=0, **options):
    """Its standard output and error together, once it has exited with `expect`."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert done.returncode == expect, done.stdout
    return done.stdout


@contextmanager
def started(*arguments, log, **options):
    with log.open("a") as output:
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
