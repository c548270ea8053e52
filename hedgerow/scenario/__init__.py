"""The scenario file, which describes one federation. Importing this loads neither torch nor Flower."""

from hedgerow.scenario.files import build, dump, load, override, read
from hedgerow.scenario.schema import Scenario

__all__ = ["Scenario", "build", "dump", "load", "override", "read"]
