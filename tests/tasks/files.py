"""Small data sets, written in the formats that the readers take."""

import gzip

import numpy as np
from PIL import Image

from hedgerow.tasks.settings import DataSettings, ModelSettings
from hedgerow.tasks.task import Task


def task(name="digits", nodes=1, model=None, seed=0, root_size=0, **data):
    data = {key: str(value) if hasattr(value, "parts") else value for key, value in data.items()}
    settings = DataSettings.parse({"name": str(name), **data})
    return Task(settings, ModelSettings.parse(model or {}), nodes=nodes, seed=seed, root_size=root_size)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def as_bytes(samples):
    return (samples.x * 255).round().numpy().astype(np.uint8)


def names(task, samples):
    return [task.classes[index] for index in samples.y]


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def mnist_files(x, y, zipped=False):
    """The four files of an MNIST whose test set is the first four training samples."""
    files = {}
    for part, count in (("train", len(y)), ("t10k", 4)):
        files[f"{part}-images-idx3-ubyte"] = idx(x[:count])
        files[f"{part}-labels-idx1-ubyte"] = idx(y[:count])
    return {f"{name}.gz": gzip.compress(content) for name, content in files.items()} if zipped else files


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
