"""The 1,797 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

from importlib.util import find_spec
from pathlib import Path
from string import digits as names

import numpy as np

from hedgerow.tasks.sources.split import Source, Split


def digits() -> Source:
    """8 × 8 images. The file is read directly, since importing scikit-learn takes most of a second."""
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(file, np.float32, delimiter=",")
    x, y = table[:, :-1].reshape(-1, 1, 8, 8) / 16, table[:, -1].astype(np.int64)
    return Source(Split(x, y, "digits", names=tuple(names)))
