"""What reading a dataset decided, which holds for new rows too."""

from dataclasses import dataclass

from hbounds.hypotheses.images import ImageShape


@dataclass(frozen=True)
class Source:
    """A dataset's columns and their roles, and how it spells numbers and pixels.

    The fields' names are keys of the stored encoder, and of an export's `preprocessing.json`.
    """

    columns: tuple[str, ...]  # in order, the labels and dropped ones too
    classes: tuple[str, ...]  # in the order of a model's scores
    label_columns: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # by the config, as ids, or as a group's or an expert's column
    other_labels: tuple[str, ...] = ()  # what a label column may hold beside the classes' names
    decimal: str = "."
    separator: str | None = None  # of a text file
    first_index: int | None = None  # of a LIBSVM file's features, 0 or 1
    image: ImageShape | None = None
    white: float | None = None  # for images, the value of the brightest possible pixel
    pixel_range: tuple[float, float] | None = None  # the least and greatest that training has

    @property
    def feature_columns(self) -> list[str]:
        not_features = {*self.label_columns, *self.dropped}
        return [name for name in self.columns if name not in not_features]

    @property
    def has_names(self) -> bool:
        """Whether the feature columns had names, and not just their indices."""
        index_of = {name: index for index, name in enumerate(self.columns)}
        return any(name != str(index_of[name]) for name in self.feature_columns)
