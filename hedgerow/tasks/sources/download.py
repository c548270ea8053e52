"""Fetching a named data set that is not on the disk yet."""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from hedgerow.errors import HedgerowError

TIMEOUT = 10


def fetch(target: Path, urls: Sequence[str], md5: str, advice: str) -> Path:
    """`target`, fetched if missing from the first of `urls` that works. `advice` says what to put where."""
    if target.exists():
        return target
    failures = []
    for url in urls:
        print(f"Downloading {url}", file=sys.stderr)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # Several clients may fetch at once, and any may be killed: only a whole file takes the name.
            with TemporaryDirectory(dir=target.parent) as scratch:
                partial = Path(scratch, target.name)
                with urlopen(url, timeout=TIMEOUT) as response, partial.open("w+b") as file:
                    shutil.copyfileobj(response, file)
                    file.seek(0)
                    if hashlib.file_digest(file, "md5").hexdigest() != md5:
                        raise OSError("the file does not match its published checksum")
                return partial.replace(target)
        except (OSError, HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise HedgerowError(
        f"could not download {target.name} ({'; '.join(failures)}). "
        f"{advice}, or set data.root to the folder that has it."
    )
