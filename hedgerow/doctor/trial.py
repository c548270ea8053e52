"""Trying something in a process of its own, so that a crash is reported as a finding."""

import faulthandler
import signal
from collections.abc import Callable
from contextlib import suppress

from hedgerow.common.children import Child, ChildEndedError
from hedgerow.common.errors import HedgerowError
from hedgerow.doctor.findings import Finding

PI_TORCH = "pip install torch==2.9.1 torchvision==0.24.1"
SIGKILL = 9  # which `signal` lacks on Windows
_DEATHS = {
    -signal.SIGILL: "died of an illegal instruction: a library is built for a newer processor than this one."
    f" Torch 2.4.0 and 2.10.0 do that on a Raspberry Pi 3 or 4; there, run `{PI_TORCH}`",
    -SIGKILL: "was killed, likely because memory ran out; use less data, a smaller model or more swap",
}


def trial(topic: str, attempt: Callable[[], Finding], advice: str) -> Finding:
    """What `attempt`, which must pickle, finds. `advice` is added to an error that has none."""
    try:
        with Child(_try, topic, attempt, advice) as child:
            finding: Finding = child.result()
    except ChildEndedError as error:
        death = _DEATHS.get(error.exitcode, f"ended with status {error.exitcode}; {advice}")
        return Finding("fault", topic, f"the trial {death}")
    return finding


def _try(topic: str, attempt: Callable[[], Finding], advice: str) -> Finding:
    faulthandler.disable()
    with suppress(ImportError):  # Windows
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        return attempt()
    except HedgerowError as error:
        return Finding("fault", topic, str(error))
    except Exception as error:
        return Finding("fault", topic, f"{type(error).__name__}: {error}; {advice}")
