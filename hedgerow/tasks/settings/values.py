"""The kinds of value that the three sections share."""

import re
from typing import Annotated

from pydantic import Field

Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0, le=1e9)]  # float32 arithmetic must hold it


def is_function(name: str) -> bool:
    """Whether `name` reads as `module:function`."""
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None
