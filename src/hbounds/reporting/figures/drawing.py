"""A figure before it is drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Section(Enum):
    """Where the report has a figure. All but the first two are folded away under these titles."""

    MAIN = "The main figures"
    VARIED = "The error and the bounds against each number that varies"
    VARIED_BOUNDS = "The bounds against each number, in its other settings"
    CLASSES = "Which classes have the errors?"
    LEARNING_CURVES = "How do the errors and bounds fall with more training rows?"
    FRONTIERS = "How much of a bound is real, and how much is slack?"
    MODELS = "More about the models"
    THEORY = "The losses and bounds themselves"


@dataclass(frozen=True, eq=False)
class Drawing:
    """It is drawn only when asked for, so that several processes can share the work."""

    name: str
    section: Section
    title: str
    caption: str
    draw: Callable[[], "Figure"]
    data: pd.DataFrame  # what it shows, for its CSV
