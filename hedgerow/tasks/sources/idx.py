"""MNIST, Fashion-MNIST and EMNIST, in the folders where torchvision keeps them."""

import gzip
import zlib
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits
from zipfile import BadZipFile, ZipFile

import numpy as np

from hedgerow.common.errors import SettingError
from hedgerow.layout import Array
from hedgerow.tasks.sources.download import fetch
from hedgerow.tasks.sources.split import Source, Split

KINDS = ("images-idx3-ubyte", "labels-idx1-ubyte")
FILES = [f"{part}-{kind}" for part in ("train", "t10k") for kind in KINDS]
CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
CHARACTERS = digits + ascii_uppercase + ascii_lowercase
MERGED = digits + ascii_uppercase + "abdefghnqrt"  # the other small letters look like their capitals
EMNIST = {
    "balanced": MERGED,
    "byclass": CHARACTERS,
    "bymerge": MERGED,
    "digits": digits,
    "letters": ascii_lowercase,
}


def mnist(root: Path) -> Source:
    return _source(root, "MNIST", tuple(digits))


def fashion_mnist(root: Path) -> Source:
    return _source(root, "FashionMNIST", tuple(CLOTHES.split(",")))


def emnist(root: Path, variant: str) -> Source:
    folder, splits = root / "EMNIST" / "raw", []
    for part in ("train", "test"):
        x, y = (_emnist_file(folder, f"emnist-{variant}-{part}-{kind}") for kind in KINDS)
        # EMNIST stores its images transposed, and counts its letters from 1.
        splits.append(_split(x.swapaxes(1, 2), y - (variant == "letters"), folder, tuple(EMNIST[variant])))
    return Source(splits[0], splits[1])


def _source(root: Path, name: str, classes: tuple[str, ...]) -> Source:
    folder = root / name / "raw"
    x, y, test_x, test_y = (
        _read(_existing(folder / file) or _download(folder, name, file)) for file in FILES
    )
    return Source(_split(x, y, folder, classes), _split(test_x, test_y, folder, classes))


def _split(x: Array, y: Array, folder: Path, classes: tuple[str, ...]) -> Split:
    return Split(x[:, None], y, str(folder), names=classes)


def _existing(path: Path) -> Path | None:
    return next(filter(Path.exists, (path, path.with_name(f"{path.name}.gz"))), None)


def _download(folder: Path, name: str, file: str) -> Path:
    from torchvision import datasets

    published, file = getattr(datasets, name), f"{file}.gz"
    urls = [mirror + file for mirror in published.mirrors]
    advice = f"Put {', '.join(FILES)} (gzipped or not) in {folder}"
    return fetch(folder / file, urls, dict(published.resources)[file], advice)


def _emnist_file(folder: Path, file: str) -> Array:
    if path := _existing(folder / file):
        return _read(path)
    from torchvision.datasets import EMNIST as published

    advice = f"Put gzip.zip, or {file} and the other three files, in {folder}"
    return _read(fetch(folder / "gzip.zip", [published.url], published.md5, advice), f"gzip/{file}.gz")


def _read(path: Path, member: str | None = None) -> Array:
    """An idx file of bytes. One that is not compressed is mapped, so only the rows in use take memory."""
    try:
        if member is not None:
            with ZipFile(path) as archive:
                content = np.frombuffer(gzip.decompress(archive.read(member)), np.uint8)
        elif path.suffix == ".gz":
            content = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)
        else:
            content = np.asarray(np.memmap(path, np.uint8, "r"))
        start = 4 + 4 * int(content[3])
        return content[start:].reshape(content[4:start].view(">u4"))
    except (OSError, EOFError, ValueError, LookupError, BadZipFile, zlib.error) as error:
        raise SettingError(f"cannot read {path} ({error}); delete it to fetch it again") from None
