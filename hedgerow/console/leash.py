"""`python -m hedgerow`, which stops when its standard input closes: that is, however the console ends."""

import os
import runpy
import signal
import threading
import time

GRACE = 10
"""The seconds in which a command that is told to stop may put its affairs in order."""


def _stop_when_let_go() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(GRACE)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_let_go, daemon=True).start()
    runpy.run_module("hedgerow", run_name="__main__")
