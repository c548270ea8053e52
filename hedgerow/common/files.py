"""Writing files so that a crash or a full disk leaves the previous version whole."""

import csv
import hashlib
import io
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hedgerow.common.errors import HedgerowError
from hedgerow.common.platforms import IS_WINDOWS

_FORMULA = re.compile(r"(?!-[0-9.]+\Z)\s*[=+@-]")


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    """Replace `path` with `data`, all or nothing. A `private` file is readable by its owner alone."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)  # one left by a crash has its own permissions
        draft.touch(0o600 if private else 0o666)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, path)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise HedgerowError(f"cannot write {path}: {error.strerror}") from error


def _replace(draft: Path, path: Path) -> None:
    """Windows replaces no file that is open, so a reader such as the console is given some seconds."""
    for attempt in range(12 if IS_WINDOWS else 0):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(0.001 * 2**attempt)
    draft.replace(path)


def copy_atomically(source: str | Path, target: str | Path) -> None:
    """Copy a file, all or nothing. A private one stays private."""
    source = Path(source)
    write_atomically(Path(target), source.read_bytes(), private=not source.stat().st_mode & 0o077)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def spreadsheet(rows: Iterable[Iterable[object]]) -> bytes:
    """`rows` as a CSV file that is safe to open. The byte-order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
