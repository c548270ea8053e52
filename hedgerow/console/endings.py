"""How a run or a sweep stands, as its folder tells it: whoever wrote there last may have been killed."""

import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from hedgerow.common.errors import HedgerowError
from hedgerow.common.files import write_atomically
from hedgerow.record.directory import write_summary
from hedgerow.record.folders import is_in_use
from hedgerow.record.reading import read_summary
from hedgerow.reports.following import run_so_far

LOG, ENDING = ".log", ".ending.json"
"""What a command of the console's wrote to standard error, and how it ended unless that was well."""
LOG_BYTES = 4000
KILLED = {"status": "failed", "error": "its process was killed, or its machine went down"}


def read_log(path: Path) -> str:
    """The end of the log in the folder `path`."""
    if not (path / LOG).is_file():
        return ""
    return (path / LOG).read_bytes()[-LOG_BYTES:].decode(errors="replace").strip()


def why_failed(code: int, log: str) -> str:
    """The reason of a command that exited with `code`, after it had written `log`."""
    if code < 0:
        return f"its process was ended by signal {-code} ({signal.strsignal(-code)})"
    _, found, message = f"\n{log}".rpartition("\nerror: ")
    return message.strip() if found else log.strip().rpartition("\n")[2] or f"it exited with status {code}"


def record_ending(path: Path, error: str | None) -> None:
    """Note that the command in `path` failed with `error`, or else was stopped."""
    ending = {"status": "failed" if error else "stopped", "error": error}
    with suppress(HedgerowError):  # the disk may be full, or the run may never have begun
        write_atomically(path / ENDING, json.dumps(ending).encode())
        if read_summary(path)["status"] == "running" and not is_in_use(path):
            write_summary(path, run_so_far(path).summary | ending)


def read_ending(path: Path, since: Path) -> dict[str, Any]:
    """The status and error that `record_ending` noted, unless the file `since` is later."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if not since.exists() or (path / ENDING).stat().st_mtime_ns >= since.stat().st_mtime_ns:
            ending = json.loads((path / ENDING).read_bytes())
            return {"status": ending["status"], "error": ending["error"]}
    return {}
