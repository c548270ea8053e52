"""Trying something in a process of its own, so that a crash is a finding and not the end."""

import faulthandler
import multiprocessing
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection

from hedgerow.doctor.findings import Finding
from hedgerow.errors import HedgerowError

PI_TORCH = "pip install torch==2.9.1 torchvision==0.24.1"
_DEATHS = {
    -signal.SIGILL: "died of an illegal instruction: a library is built for a newer processor than this one."
    f" Torch 2.4.0 and 2.10.0 do that on a Raspberry Pi 3 or 4; there, run `{PI_TORCH}`",
    -signal.SIGKILL: "was killed, likely for want of memory; use less data, a smaller model or more swap",
}


def trial(topic: str, attempt: Callable[[], Finding], cure: str) -> Finding:
    """What `attempt` finds. `cure` is the advice for a failure that does not bring its own."""
    fork = multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    child = fork.Process(target=_try, args=(topic, attempt, cure, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        death = _DEATHS.get(child.exitcode or 0, f"ended with status {child.exitcode}; {cure}")
        return Finding("fault", topic, f"the trial {death}")
    finally:
        child.kill()
        child.join()
        receiver.close()


def _try(topic: str, attempt: Callable[[], Finding], cure: str, sender: Connection) -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        sender.send(attempt())
    except HedgerowError as error:
        sender.send(Finding("fault", topic, str(error)))
    except Exception as error:
        sender.send(Finding("fault", topic, f"{type(error).__name__}: {error}; {cure}"))
