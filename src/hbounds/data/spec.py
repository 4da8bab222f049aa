"""One entry of the config's `datasets`, checked without reading the data.

Each key of `DatasetSpec` enters the id of the prepared data, and through it every later id.
"""

import codecs
import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, PlainValidator, ValidateAs

from hbounds.core.errors import InputError, under
from hbounds.core.files import digest, sha256
from hbounds.core.settings import identity_of, key, keys_of, read, refuse_unknown_keys, types_of
from hbounds.core.validation import (
    Count,
    CountOrZero,
    Entries,
    Magnitude,
    MagnitudeOrZero,
    NoneOrSeveral,
    OneOrList,
    OpenShare,
    Range,
    Several,
    Share,
    Switch,
    Text,
    one_of,
    read_number,
    validate,
    whole,
)
from hbounds.data.generators import GENERATORS, Layout
from hbounds.theory.witnesses import WITNESSES

ColumnKey = str | int  # a name, or an index from 0


class BundledSize(NamedTuple):
    rows: int
    features: int
    classes: int


BUNDLED = {
    "digits": BundledSize(1797, 64, 10),
    "wine": BundledSize(178, 13, 3),
    "iris": BundledSize(150, 4, 3),
}
_ARRAYS = ("npz", "npy", "idx", "cifar", "mat", "pt")
_TABLES = ("csv", "spaces", "excel", "parquet", "feather", "jsonl", "arff", "libsvm", "stata")
FORMATS = (*_TABLES, *_ARRAYS)
GENERATED_TRAIN_SIZE = 4000
GENERATED_EVAL_SIZE = 2000
LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")  # left by file managers and editors

# The kinds of source, as messages name them. Each key says which of them it applies to.
_FILE = ("a file",)
_DOWNLOAD = ("a download",)
_BUNDLED_SET = ("a bundled set",)
_GENERATOR = ("a generator",)
_WITNESS = ("a witness",)
_WITH_COLUMNS = _FILE + _DOWNLOAD
_WITH_FIXED_ROWS = _WITH_COLUMNS + _BUNDLED_SET
_ALL_BUT_WITNESS = _WITH_FIXED_ROWS + _GENERATOR

# An entry may give at most one key of each group.
_EXCLUSIVE_KEYS = (
    ("label", "probabilities", "counts"),
    ("probabilities", "counts", "labels_path"),
    ("probabilities", "counts", "class_order"),
    ("test_path", "test_size", "folds"),
    ("folds", "eval_size"),
)


def _column(value: object) -> ColumnKey:
    return value if type(value) is int else validate(Text, value)


def _budget(amounts: dict[ColumnKey, float]) -> tuple[tuple[ColumnKey, float], ...]:
    if not amounts:
        raise InputError("it names no column; write {column: amount, …}, or remove the key")
    return tuple(sorted(amounts.items(), key=repr))


def _clip(value: object) -> tuple[float, float]:
    if isinstance(value, list | tuple) and len(value) == 2:
        lo, hi = map(read_number, value)
        if -math.inf < lo < hi < math.inf:
            return lo, hi
    raise InputError(f"{value!r} is not a range; write the least and greatest value, like [0, 1]")


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", "\\t") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f'{text!r} is not a separator; write one character in quotes, like ";" or "\\t", '
            "or use `format: spaces` for runs of spaces"
        )
    return separator


def _encoding(name: str) -> str:
    try:
        "".encode(name)  # `codecs.lookup` alone would also take rot13 and its like
    except LookupError:
        raise InputError(f"{name!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _image_size(value: object) -> tuple[int, int]:
    sides = value if isinstance(value, list | tuple) else [value, value]
    if len(sides) != 2:
        raise InputError(f"{value!r} is not a size; write a side, like 32, or [height, width]")
    height, width = (validate(Count, side) for side in sides)
    return height, width


def _image_shape(value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise InputError(f"{value!r} is not an image's shape; write [channels, height, width]")
    sides = tuple(validate(Count, side) for side in value)
    return sides if len(sides) == 3 else (1, *sides)


def _class_order(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return validate(Annotated[str, one_of("text", "number")], value)
    # YAML reads the class names true and false as switches.
    spelt = [str(name).lower() if isinstance(name, bool) else name for name in value]
    names = tuple(validate(Text, name) for name in spelt)
    if len(names) < 2 or len(set(names)) < len(names):
        raise InputError("list each class once")
    return names


Column = Annotated[ColumnKey, PlainValidator(_column, json_schema_input_type=str | float)]
Imbalance = Annotated[float, Range("is out of range; use 1 to 1e6, such as 100", ge=1, le=1e6)]
DataFile = Annotated[Text, "a file or folder, which enters the id by its bytes"]
Budget = Annotated[
    tuple[tuple[ColumnKey, float], ...], ValidateAs(dict[Column, MagnitudeOrZero], _budget)
]
Renames = Annotated[
    tuple[tuple[str, str], ...],
    ValidateAs(dict[Text, Text], lambda renames: tuple(sorted(renames.items()))),
]
Clip = Annotated[
    tuple[float, float], PlainValidator(_clip, json_schema_input_type=list[float | str])
]
ImageSize = Annotated[
    tuple[int, int], PlainValidator(_image_size, json_schema_input_type=int | list[int])
]
ImageShape = Annotated[
    tuple[int, int, int], PlainValidator(_image_shape, json_schema_input_type=list[int])
]
ClassOrder = Annotated[
    str | tuple[str, ...], PlainValidator(_class_order, json_schema_input_type=str | list[Any])
]


@dataclass(frozen=True)
class DatasetSpec:
    """Where a dataset comes from and how it is prepared. Plain values; see docs/data.md."""

    # Where it comes from.
    source: Annotated[str, one_of(*BUNDLED, *GENERATORS, "witness")] | None = key(
        None, "a bundled set, a generator with an exact p(y|x), or `witness`"
    )
    name: Annotated[str, one_of(*WITNESSES)] | None = key(
        None, "which witness", applies_to=_WITNESS
    )
    openml: Text | None = key(None, "an OpenML name or id, downloaded once")
    version: Count = key(1, "the version of the OpenML dataset", axis=True, applies_to=_DOWNLOAD)
    path: DataFile | None = key(None, "a file, or a folder of images, shards or CIFAR's batches")
    test_path: DataFile | None = key(None, "the evaluation part", applies_to=_FILE)
    labels_path: DataFile | None = key(
        None,
        "labels in a file of their own, as with IDX; of several columns, `label` names one",
        applies_to=_FILE,
    )
    test_labels_path: DataFile | None = key(None, "the same for `test_path`", applies_to=_FILE)

    # What a generator draws.
    classes: Annotated[int, whole(2)] = key(
        3, "a generator's classes", axis=True, applies_to=_GENERATOR
    )
    dim: Count = key(2, "a generator's features", axis=True, applies_to=_GENERATOR)
    separation: Magnitude = key(
        2.5, "the distance between a generator's classes", axis=True, applies_to=_GENERATOR
    )
    spread: Annotated[tuple[Magnitude, ...], OneOrList(keeps_repeats=True)] = key(
        (), "the spread of each Gaussian, in the order of the classes", applies_to=_GENERATOR
    )
    size: Count = key(
        GENERATED_TRAIN_SIZE,
        "a generator's rows without `train_size`, and the reference's",
        axis=True,
        applies_to=_GENERATOR,
    )

    # How a file is read.
    format: Annotated[str, one_of(*FORMATS)] | None = key(
        None, "the file's format, if it cannot be told from the contents", applies_to=_FILE
    )
    sep: Annotated[Text, AfterValidator(_separator)] | None = key(
        None,
        "the character between columns, if it is not a comma, semicolon, tab or bar",
        applies_to=_FILE,
    )
    decimal: Annotated[str, one_of(".", ",")] | None = key(
        None, "the decimal mark; the other may group thousands", applies_to=_FILE
    )
    encoding: Annotated[Text, AfterValidator(_encoding)] = key(
        "utf-8", "a text file's encoding, such as `cp1252` or `utf-16`", applies_to=_FILE
    )
    header: Switch | None = key(
        None,
        "whether the first row holds names; found if left out, unless all names are numbers",
        applies_to=_FILE,
    )
    skip: CountOrZero | None = key(
        None, "lines to pass over at the top; found if left out", axis=True, applies_to=_FILE
    )
    sheet: Text | None = key(None, "a workbook's sheet; otherwise the largest", applies_to=_FILE)

    # Which columns are labels, and which are features.
    label: Column | None = key(
        None,
        "the column of classes; otherwise one named like `label` or `target`, or the last. Any "
        "column is given by its name, or by its index from 0 (−1 is the last). For two levels of "
        "image folders it is `outer` or `inner`",
        applies_to=_WITH_COLUMNS,
    )
    probabilities: Several[Column] = key(
        (), "soft labels: a column for each class, which sum to 1 within 0.015", applies_to=_FILE
    )
    counts: Several[Column] = key((), "votes: a column for each class", applies_to=_FILE)
    drop: NoneOrSeveral[Column] = key((), "columns to leave out", applies_to=_WITH_FIXED_ROWS)
    keep_columns: Several[Column] = key(
        (), "columns that are features although they look like an id", applies_to=_WITH_COLUMNS
    )
    class_order: ClassOrder | None = key(
        None,
        "the order of a model's scores: sorted as `text` (1, 10, 2, as in torchvision), by "
        "`number`, or as listed; otherwise as the file declares, or sorted",
        applies_to=_WITH_COLUMNS,
    )
    categorical: Several[Column] = key(
        (), "columns to read as categories although they hold numbers", applies_to=_WITH_COLUMNS
    )
    keep: Several[Text] = key(
        (),
        "texts that are classes or categories although they look missing, as `NA`, `N/A`, `NaN`, "
        "`null` and `None` do",
        applies_to=_WITH_COLUMNS,
    )
    rename: Renames = key((), "`{old: new}`: labels to respell or merge", applies_to=_WITH_COLUMNS)
    labels: Annotated[str, one_of("given", "teacher")] = key(
        "given",
        "`teacher` takes p(y|x) from a ridge logistic model of up to 10,000 training rows",
        applies_to=_ALL_BUT_WITNESS,
    )
    label_noise: Share = key(
        0.0,
        "the share of each label's mass that is spread over the others, in evaluation too",
        axis=True,
    )

    # How the rows are split.
    seed: CountOrZero = key(
        0,
        "the seed of the split and the evaluation rows, which all `seeds` share",
        axis=True,
        applies_to=_ALL_BUT_WITNESS,
    )
    test_size: OpenShare = key(
        0.3,
        "the share of each class held out, without a test file",
        axis=True,
        applies_to=_WITH_FIXED_ROWS,
    )
    folds: Annotated[int, whole(2, 100)] | None = key(
        None,
        "stratified cross-validation; each fold is a cell",
        axis=True,
        applies_to=_WITH_FIXED_ROWS,
    )
    group: Column | None = key(
        None, "a column, such as the patient, whose rows are never split", applies_to=_WITH_COLUMNS
    )
    duplicates: Annotated[str, one_of("copies", "independent")] | None = key(
        None,
        "rows with identical features: `copies` are never split; found if left out",
        applies_to=_WITH_FIXED_ROWS,
    )
    eval_size: Count | None = key(
        None,
        "evaluate on a random subsample; a generator draws 2,000",
        axis=True,
        applies_to=_ALL_BUT_WITNESS,
    )

    # The features, and how the adversary may move them.
    scale: Annotated[str, one_of("unit", "range", "standard", "quantile", "none")] = key(
        "unit",
        "how each numeric column is scaled; γ is measured after it",
        applies_to=_ALL_BUT_WITNESS,
    )
    perturb: Several[Column] = key(
        (),
        "the only columns that the adversary moves; otherwise the numeric ones. The indicators of "
        "a listed categorical column move as numbers",
        applies_to=_ALL_BUT_WITNESS,
    )
    budget: Budget = key(
        (),
        "`{column: amount}`: how far γ = 1 moves it, in the file's units. Other columns are fixed, "
        "unless `perturb` lists them too. Under ℓ1 and ℓ2 the columns share the radius",
        applies_to=_ALL_BUT_WITNESS,
    )
    clip: Clip | None = key(
        None,
        "the range of scaled values that the adversary stays in, before any division for ℓ1 or ℓ2",
        applies_to=_ALL_BUT_WITNESS,
    )
    image_size: ImageSize | None = key(
        None, "scale and crop images to this side, or `[height, width]`", applies_to=_FILE
    )
    shape: ImageShape | None = key(
        None,
        "`[channels, height, width]`, where the rows are images; found for 784, 1,024 or 3,072 "
        "pixels",
        applies_to=_WITH_COLUMNS,
    )

    # These are no keys: they follow from `folds` and from the target.
    fold: int | None = None  # the one that is held out, from 0
    experts: tuple[ColumnKey, ...] = ()  # the columns of answers that its target defers to

    @property
    def layout(self) -> Layout:
        """What a generator is told. One spread stands for that of every class."""
        spread = self.spread * self.classes if len(self.spread) == 1 else self.spread
        return Layout(self.classes, self.dim, self.separation, spread)

    @property
    def is_endless(self) -> bool:
        """Whether any number of new rows can be drawn. A teacher labels only the stored ones."""
        return self.source in GENERATORS and self.labels != "teacher"

    @property
    def knows_p(self) -> bool:
        """Whether its p(y|x) is the population's own, and not drawn from it."""
        return self.source in GENERATORS or self.labels == "teacher"

    @property
    def needs_download(self) -> bool:
        return self.openml is not None

    @property
    def label_columns(self) -> tuple[ColumnKey, ...]:
        hard_labels = () if self.label is None else (self.label,)
        return self.probabilities or self.counts or hard_labels

    @property
    def group_columns(self) -> tuple[ColumnKey, ...]:
        return () if self.group is None else (self.group,)

    @property
    def files(self) -> tuple[str, ...]:
        paths = (getattr(self, name) for name in _FILE_KEYS)
        return tuple(path for path in paths if path)

    def file_bytes(self) -> int:
        paths = map(Path, self.files)
        files = (
            file for path in paths for file in (files_under(path) if path.is_dir() else [path])
        )
        return sum(file.stat().st_size for file in files)

    def identity(self) -> dict[str, Any]:
        """What the store's ids hash. A file enters by its bytes, so moving it retrains nothing."""
        values = identity_of(self)
        for name in values.keys() & _FILE_KEYS:
            values[name] = _checksum(Path(values[name]))
        if self.needs_download:
            values["version"] = self.version
        return values


_FILE_KEYS = [name for name, hint in types_of(DatasetSpec).items() if hint == DataFile | None]


@dataclass(frozen=True)
class CellKeys:
    """The keys of a dataset's entry that leave the prepared data as it is, and change its cells.

    `config/dataset_axis.py` turns them into fields of `NamedDataset`, which `Cell.id` hashes.
    """

    train_size: Several[Count] = key(
        (), "each seed trains on a sample of so many rows", axis=True, applies_to=_ALL_BUT_WITNESS
    )
    imbalance: Imbalance | None = key(
        None,
        "thin the training part to a long tail, with the first class so many times the last; "
        "`class_order` says which is first",
        axis=True,
        applies_to=_ALL_BUT_WITNESS,
    )
    train_label_noise: Share = key(
        0.0,
        "the share of the training and validation labels that is changed to another class",
        axis=True,
        applies_to=_ALL_BUT_WITNESS,
    )
    train_labels: Annotated[str, one_of("drawn", "exact")] | None = key(
        None,
        "one label `drawn` for each row, as for generators, `teacher`, `imbalance` and noise; or "
        "its `exact` p(y|x), as for other data",
        applies_to=_ALL_BUT_WITNESS,
    )
    target: Any = key("zero_one", "the target loss", applies_to=_ALL_BUT_WITNESS, nested=True)


def read_cell_keys(given: object, place: str) -> CellKeys:
    entries = validate(Entries, given, place)
    own = {name: entries.get(name) for name in keys_of(CellKeys)}
    return CellKeys(**read(CellKeys, own, place))


def read_dataset(
    given: object, place: str, folder: Path
) -> tuple[DatasetSpec, tuple[int | None, ...]]:
    """The spec at that `place` in the config, and its train sizes. Paths start from `folder`."""
    entries = validate(Entries, given, place)
    refuse_unknown_keys(entries, keys_of(CellKeys) | keys_of(DatasetSpec), place)
    own = {name: value for name, value in entries.items() if name in keys_of(DatasetSpec)}
    values = read(DatasetSpec, own, place)
    sizes = read_cell_keys(entries, place).train_size

    stated = [name for name in entries if entries[name] is not None and values.get(name) != ()]
    with under(place):
        _check_combination(stated, values.get("source"))
    for name in values.keys() & _FILE_KEYS:
        with under(f"{place}.{name}"):
            values[name] = _existing(folder / Path(values[name]).expanduser())
    if sizes and values.get("source") in GENERATORS and values.get("labels") == "teacher":
        # A teacher labels only the stored rows, so the largest sample must be among them.
        values.setdefault("size", max(GENERATED_TRAIN_SIZE, *sizes))

    spec = DatasetSpec(**values)
    if len(spec.spread) not in (0, 1, spec.classes):
        raise InputError(
            f"{place}.spread: it has {len(spec.spread)} values; "
            f"give one for each of {spec.classes} classes"
        )
    return spec, sizes or (None,)


def _kind_of_source(stated: Collection[str], source: str | None) -> str:
    if len({"source", "path", "openml"} & set(stated)) != 1:
        raise InputError("give exactly one of source, path and openml, as in {source: digits}")
    if "path" in stated:
        return _FILE[0]
    if "openml" in stated:
        return _DOWNLOAD[0]
    if source in BUNDLED:
        return _BUNDLED_SET[0]
    return _GENERATOR[0] if source in GENERATORS else _WITNESS[0]


def _check_combination(stated: Collection[str], source: str | None) -> None:
    """Refuse `stated` keys that would have no effect, or that contradict each other."""
    kind = _kind_of_source(stated, source)
    keys = keys_of(CellKeys) | keys_of(DatasetSpec)
    for name in stated:
        applies_to = keys[name].applies_to
        if applies_to and kind not in applies_to:
            raise InputError(f"`{name}` has no effect on {kind}; remove it")
    if "spread" in stated and source not in ("gaussian_mixture", "no_majority"):
        raise InputError(f"`spread` has no effect on {source}; remove it")
    if source == "witness" and "name" not in stated:
        raise InputError(f"a witness needs a `name`; choose from {', '.join(WITNESSES)}")
    for group in _EXCLUSIVE_KEYS:
        rivals = [name for name in group if name in stated]
        if len(rivals) > 1:
            raise InputError(f"`{rivals[0]}` and `{rivals[1]}` exclude each other; keep one")
    needs_test_labels = "labels_path" in stated and "test_path" in stated
    if needs_test_labels != ("test_labels_path" in stated):
        raise InputError(
            "`test_labels_path` goes with both `labels_path` and `test_path`; give all three"
        )


def _existing(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path} does not exist; name a file, relative to the config file")
    usable = (child.is_dir() or child.suffix in (".bin", ".parquet") for child in path.glob("*"))
    if path.is_dir() and not any(usable):
        raise InputError(f"{path} is a folder, but not of a folder for each class; name a file")
    return str(path.resolve())


def files_under(folder: Path) -> list[Path]:
    """In order, without the hidden ones that file managers and editors leave."""
    found = []
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            file = Path(parent, name)
            if not any(LITTER.fullmatch(part) for part in file.relative_to(folder).parts):
                found.append(file)
    return sorted(found)


def _checksum(path: Path) -> str:
    """Of a file's bytes, or of the names and bytes of a folder's files."""
    if not path.is_dir():
        return sha256(path)
    return digest([[str(file.relative_to(path)), sha256(file)] for file in files_under(path)])
