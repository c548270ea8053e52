import re
import subprocess
import sys
from pathlib import Path

import pytest

from hedgerow import attacks
from hedgerow.options import kebab

PAGE = (Path(__file__).parents[2] / "docs" / "attacks.md").read_text("utf-8")

USE = """
import numpy as np
from hedgerow import attacks
scene = attacks.Scene(own=np.zeros((2, 1)), honest=np.array([[1.0], [2.0], [6.0]]))
print(attacks.make("outlier", stretch=3, knowledge="omniscient").collude(scene).tolist())
"""


def test_the_example_adds_an_attack():
    example = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1]
    # In another process, since an attack stays registered.
    done = subprocess.run([sys.executable, "-c", example + USE], capture_output=True, text=True)
    assert done.stdout.strip() == "[[12.0], [12.0]]", done.stderr


@pytest.mark.parametrize("name", attacks.ATTACKS)
def test_every_attack_is_listed_with_its_options(name):
    row = next(line for line in PAGE.splitlines() if line.startswith(f"| `{name}` |"))
    options = attacks.ATTACKS[name].model_fields.keys() - attacks.Attack.model_fields.keys()
    assert [option for option in map(kebab, options) if f"`{option}" not in row] == []
