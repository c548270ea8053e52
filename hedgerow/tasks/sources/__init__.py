"""Readers, one for each way that data is stored."""

from pathlib import Path

from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources import digits, idx
from hedgerow.tasks.sources.split import Source


def read(data: DataSettings) -> Source:
    root = Path(data.root).expanduser()
    return {"digits": lambda _: digits.digits(), "mnist": idx.mnist, "fashion-mnist": idx.fashion_mnist}[
        data.name
    ](root)
