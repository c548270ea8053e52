"""MNIST, Fashion-MNIST and EMNIST, in the folders where torchvision keeps them."""

import gzip
import zlib
from pathlib import Path
from string import digits

import numpy as np

from hedgerow.errors import SettingError
from hedgerow.layout import Array
from hedgerow.tasks.sources.download import fetch
from hedgerow.tasks.sources.split import Source, Split

FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def mnist(root: Path) -> Source:
    return _source(_gather(root, "MNIST"), tuple(digits))


def fashion_mnist(root: Path) -> Source:
    return _source(_gather(root, "FashionMNIST"), tuple(CLOTHES.split(",")))


def _gather(root: Path, name: str) -> list[Array]:
    folder = root / name / "raw"
    return [read_idx(_existing(folder / file) or _download(folder, name, file)) for file in FILES]


def _existing(path: Path) -> Path | None:
    return next(filter(Path.exists, (path, path.with_name(f"{path.name}.gz"))), None)


def _download(folder: Path, name: str, file: str) -> Path:
    from torchvision import datasets

    published, file = getattr(datasets, name), f"{file}.gz"
    urls = [mirror + file for mirror in published.mirrors]
    advice = f"Put {', '.join(FILES)} (gzipped or not) in {folder}"
    return fetch(folder / file, urls, dict(published.resources)[file], advice)


def _source(arrays: list[Array], classes: tuple[str, ...]) -> Source:
    train, test = (Split(x[:, None], y, "the idx files") for x, y in (arrays[:2], arrays[2:]))
    return Source(train, test, classes)


def read_idx(path: Path) -> Array:
    """An idx file of bytes. One that is not compressed is mapped, so only the rows in use take memory."""
    try:
        if path.suffix == ".gz":
            content = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)
        else:
            content = np.asarray(np.memmap(path, np.uint8, "r"))
        start = 4 + 4 * int(content[3])
        return content[start:].reshape(content[4:start].view(">u4"))
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise SettingError(f"{path} is not a whole idx file ({error}); delete it to fetch it again") from None
