from contextlib import ExitStack
from itertools import count

import pytest

from tests.faults.cluster import Cluster


@pytest.fixture
def federate(tmp_path):
    """Makes a `Cluster`, none of whose processes outlives the test."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Cluster(tmp_path / str(next(numbers)), *arguments, **options)
        )
