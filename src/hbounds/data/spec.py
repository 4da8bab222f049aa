"""One entry of the config's `datasets`, checked without reading the data."""

import codecs
import math
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hbounds.core import settings
from hbounds.core.errors import InputError, under, unknown
from hbounds.core.files import digest, sha256
from hbounds.core.settings import flag, key, one_of, several, takes, text, whole
from hbounds.data.generators import GENERATORS, Layout
from hbounds.theory.witnesses import WITNESSES

ColumnKey = str | int  # a name, or an index from 0

BUNDLED = ("digits", "wine", "iris")
_ARRAYS = ("npz", "npy", "idx", "cifar", "mat", "pt")
_TABLES = ("csv", "spaces", "excel", "parquet", "feather", "jsonl", "arff", "libsvm", "stata")
FORMATS = (*_TABLES, *_ARRAYS)
GENERATED_TRAIN_SIZE = 4000
GENERATED_EVAL_SIZE = 2000
LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")  # left by file managers and editors

_FILES = ("path", "test_path", "labels_path", "test_labels_path")
_LABELS = ("label", "probabilities", "counts")
_THREAT = ("perturb", "budget", "clip")
_OF_CELLS = ("train_size", "train_labels", "target")  # they leave the prepared data as it is
_EVERYWHERE = ("seed", "eval_size", "label_noise", "labels", "scale", *_THREAT, *_OF_CELLS)
_SPLIT = ("test_size", "folds")
_CLASSES = ("keep", "rename", "class_order")
_COLUMNS = ("drop", "keep_columns", "categorical", "group", "shape", *_CLASSES, *_EVERYWHERE)
_READING = ("format", "sep", "decimal", "encoding", "header", "skip", "sheet")
_KEYS = {
    "a bundled set": ("source", *_SPLIT, "duplicates", "drop", *_EVERYWHERE),
    "a generator": ("source", "classes", "dim", "separation", "spread", "size", *_EVERYWHERE),
    "a witness": ("source", "name", "label_noise"),
    "a download": ("openml", "version", "label", *_SPLIT, "duplicates", *_COLUMNS),
    "a file": (*_FILES, *_READING, *_LABELS, *_SPLIT, "duplicates", "image_size", *_COLUMNS),
}


@takes(type=["string", "number"])
def read_column(value: object) -> ColumnKey:
    return value if type(value) is int else text(value)


@takes(type="object")
def _budget(value: object) -> tuple[tuple[ColumnKey, float], ...]:
    amounts = []
    for column, amount in settings.mapping(value).items():
        with under(str(column)):
            amounts.append((read_column(column), settings.magnitude_or_zero(amount)))
    if not amounts:
        raise InputError("it names no column; write {column: amount, …}, or remove the key")
    return tuple(sorted(amounts, key=repr))


@takes(type="object")
def _renames(value: object) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((text(old), text(new)) for old, new in settings.mapping(value).items()))


@takes(type="array", minItems=2, maxItems=2)
def read_clip(value: object) -> tuple[float, float]:
    if isinstance(value, list | tuple) and len(value) == 2:
        lo, hi = map(settings.number, value)
        if -math.inf < lo < hi < math.inf:
            return lo, hi
    raise InputError(f"{value!r} is not a range; write the least and greatest value, like [0, 1]")


@takes(type="string")
def _separator(value: object) -> str:
    separator = {"tab": "\t", "\\t": "\t"}.get(text(value), text(value))
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f'{value!r} is not a separator; write one character in quotes, like ";" or "\\t", '
            "or use `format: spaces` for runs of spaces"
        )
    return separator


@takes(type="string")
def _encoding(value: object) -> str:
    try:
        "".encode(text(value))
    except LookupError:
        raise InputError(f"{value!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(text(value)).name


@takes(type=["integer", "array"])
def _image_size(value: object) -> tuple[int, ...]:
    sides = value if isinstance(value, list | tuple) else [value, value]
    if len(sides) != 2:
        raise InputError(f"{value!r} is not a size; write a side, like 32, or [height, width]")
    return tuple(map(whole(1), sides))


@takes(type="array", minItems=2, maxItems=3)
def _shape(value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise InputError(f"{value!r} is not an image's shape; write [channels, height, width]")
    return (1, *map(whole(1), value))[-3:]


@takes(anyOf=[{"enum": ["text", "number"]}, {"type": "array"}])
def _class_order(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return one_of("text", "number")(value)
    names = tuple(str(name).lower() if isinstance(name, bool) else text(name) for name in value)
    if len(set(names)) < max(2, len(names)):
        raise InputError("list each class once")
    return names


@takes(**settings.one_or_list({"type": ["number", "string"]}))
def _spread(value: object) -> tuple[float, ...]:
    return tuple(map(settings.magnitude, value if isinstance(value, list | tuple) else [value]))


def files_under(folder: Path) -> list[Path]:
    """In order, without the hidden ones that file managers and editors leave."""
    walked = os.walk(folder, followlinks=True)
    found = (Path(top, name) for top, _, names in walked for name in names)
    return sorted(f for f in found if not any(map(LITTER.fullmatch, f.relative_to(folder).parts)))


def _contents(path: Path) -> str:
    if path.is_dir():
        return digest([[str(f.relative_to(path)), _contents(f)] for f in files_under(path)])
    return sha256(path)


@dataclass(frozen=True)
class DatasetSpec:
    """Where a dataset comes from and how it is prepared. Plain values; see docs/data.md."""

    source: str | None = key(
        one_of(*BUNDLED, *GENERATORS, "witness"),
        "a bundled set, a generator with an exact p(y|x), or `witness`",
    )
    name: str | None = key(one_of(*WITNESSES), "which witness")
    openml: str | None = key(text, "an OpenML name or id, downloaded once")
    version: int = key(whole(1), "of the OpenML dataset", 1)
    path: str | None = key(text, "a file, or a folder of images, shards or CIFAR's batches")
    test_path: str | None = key(text, "the evaluation part")
    labels_path: str | None = key(text, "labels in a file of their own, as with IDX")
    test_labels_path: str | None = key(text, "the same for `test_path`")

    classes: int = key(whole(2), "of a generator", 3)
    dim: int = key(whole(1), "a generator's features", 2)
    separation: float = key(settings.magnitude, "between a generator's classes", 2.5)
    spread: tuple[float, ...] = key(_spread, "of each Gaussian, in the order of the classes", ())
    size: int = key(
        whole(1),
        "a generator's rows without `train_size`, and the reference's",
        GENERATED_TRAIN_SIZE,
    )

    format: str | None = key(one_of(*FORMATS), "if it cannot be told from the contents")
    sep: str | None = key(_separator, "the character between columns")
    decimal: str | None = key(one_of(".", ","), "the decimal mark; the other may group thousands")
    encoding: str = key(_encoding, "of a text file, such as `cp1252` or `utf-16`", "utf-8")
    header: bool | None = key(flag, "whether the first row holds names; found if left out")
    skip: int | None = key(whole(0), "lines to pass over at the top; found if left out")
    sheet: str | None = key(text, "of a workbook; otherwise the largest")

    label: str | int | None = key(
        read_column, "the column of classes; otherwise one that is named so, or the last"
    )
    probabilities: tuple[ColumnKey, ...] = key(
        several(read_column),
        "soft labels: a column for each class, which sum to 1 within 0.015",
        (),
    )
    counts: tuple[ColumnKey, ...] = key(several(read_column), "votes: a column for each class", ())
    drop: tuple[ColumnKey, ...] = key(several(read_column), "columns to leave out", ())
    keep_columns: tuple[ColumnKey, ...] = key(
        several(read_column), "columns that are features although they look like an id", ()
    )
    class_order: str | tuple[str, ...] | None = key(
        _class_order, "of a model's scores: sorted as `text`, by `number`, or as listed"
    )
    categorical: tuple[ColumnKey, ...] = key(
        several(read_column), "columns to read as categories although they hold numbers", ()
    )
    labels: str = key(
        one_of("given", "teacher"),
        "`teacher` takes p(y|x) from a ridge logistic model of up to 10,000 training rows",
        "given",
    )
    label_noise: float = key(
        settings.share, "the share of each label's mass that is spread over the others", 0.0
    )

    seed: int = key(whole(0), "of the split and the evaluation rows, which all seeds share", 0)
    test_size: float = key(
        settings.open_share, "the share of each class held out, without a test file", 0.3
    )
    group: str | int | None = key(
        read_column, "a column, such as the patient, whose rows are never split"
    )
    duplicates: str | None = key(
        one_of("copies", "independent"),
        "rows with identical features: `copies` are never split; found if left out",
    )
    eval_size: int | None = key(whole(1), "evaluate on a random subsample; a generator draws 2,000")

    scale: str = key(
        one_of("unit", "range", "standard", "quantile", "none"),
        "of each numeric column; γ is measured after it",
        "unit",
    )
    perturb: tuple[ColumnKey, ...] = key(
        several(read_column),
        "the only columns that the adversary moves; otherwise the numeric ones",
        (),
    )
    budget: tuple[tuple[ColumnKey, float], ...] = key(
        _budget, "`{column: amount}`: how far γ = 1 moves it, in the file's units", ()
    )
    clip: tuple[float, float] | None = key(
        read_clip, "the range of scaled values that the adversary stays in"
    )
    image_size: tuple[int, int] | None = key(
        _image_size, "scale and crop images to this side, or `[height, width]`"
    )
    shape: tuple[int, int, int] | None = key(
        _shape, "`[channels, height, width]`, where the rows are images"
    )
    keep: tuple[str, ...] = key(
        several(text),
        "texts that are classes or categories although they look missing, such as `NA`",
        (),
    )
    rename: tuple[tuple[str, str], ...] = key(
        _renames, "`{old: new}`: labels to respell or merge", ()
    )
    folds: int | None = key(whole(2, 100), "stratified cross-validation; each fold is a cell")
    fold: int | None = None  # the one that is held out, from 0
    experts: tuple[ColumnKey, ...] = ()  # the columns of answers that its target defers to

    @property
    def layout(self) -> Layout:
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
        return self.probabilities or self.counts or (() if self.label is None else (self.label,))

    @property
    def group_columns(self) -> tuple[ColumnKey, ...]:
        return () if self.group is None else (self.group,)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(path for name in _FILES if (path := getattr(self, name)))

    def identity(self) -> dict[str, Any]:
        """What the store's ids hash. A file enters by its bytes, so moving it retrains nothing."""
        values = settings.off_default(self)
        values |= {name: _contents(Path(values[name])) for name in values.keys() & _FILES}
        if self.needs_download:
            values["version"] = self.version
        return values


def read_dataset(
    given: object, key: str, folder: Path
) -> tuple[DatasetSpec, tuple[int | None, ...]]:
    """The spec found at config `key`, and its `train_size` axis. Paths start from `folder`."""
    with under(key):
        entries = settings.mapping(given)
        known = [*_OF_CELLS, *(field.name for field in fields(DatasetSpec) if field.metadata)]
        for name in entries:
            if name not in known:
                raise unknown("key", name, known)
    entries = {name: value for name, value in entries.items() if value is not None}
    if entries.get("drop") == []:
        del entries["drop"]
    values = settings.read(DatasetSpec, {n: entries[n] for n in entries if n not in _OF_CELLS}, key)
    with under(key):
        _check_combination(entries)
    for name in values.keys() & _FILES:
        with under(f"{key}.{name}"):
            values[name] = _existing(folder / Path(values[name]).expanduser())
    if len(spread := values.get("spread", [1])) not in (1, classes := values.get("classes", 3)):
        raise InputError(
            f"{key}.spread: it has {len(spread)} values; give one for each of {classes} classes"
        )
    if "train_size" not in entries:
        return DatasetSpec(**values), (None,)
    sizes = settings.axis(whole(1), entries["train_size"], f"{key}.train_size")
    if values.get("source") in GENERATORS and values.get("labels") == "teacher":
        values.setdefault("size", max(GENERATED_TRAIN_SIZE, *sizes))
    return DatasetSpec(**values), sizes


def _existing(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path} does not exist; name a file, relative to the config file")
    usable = (p.is_dir() or p.suffix in (".bin", ".parquet") for p in path.glob("*"))
    if path.is_dir() and not any(usable):
        raise InputError(f"{path} is a folder, but not of a folder for each class; name a file")
    return str(path.resolve())


def _kind(entries: dict[str, Any]) -> str:
    if sum(name in entries for name in ("source", "path", "openml")) != 1:
        raise InputError("give exactly one of source, path and openml, as in {source: digits}")
    if "source" not in entries:
        return "a file" if "path" in entries else "a download"
    if entries["source"] in BUNDLED:
        return "a bundled set"
    return "a generator" if entries["source"] in GENERATORS else "a witness"


def _check_combination(entries: dict[str, Any]) -> None:
    kind = _kind(entries)
    for name in entries:
        if name not in _KEYS[kind]:
            raise InputError(f"`{name}` has no effect on {kind}; remove it")
    if "spread" in entries and entries["source"] not in ("gaussian_mixture", "no_majority"):
        raise InputError(f"`spread` has no effect on {entries['source']}; remove it")
    if kind == "a witness" and "name" not in entries:
        raise InputError(f"a witness needs a `name`; choose from {', '.join(WITNESSES)}")
    soft = [(*_LABELS[1:], other) for other in ("labels_path", "class_order")]
    for rivals in (_LABELS, *soft, ("test_path", *_SPLIT), ("folds", "eval_size")):
        if len(both := [name for name in rivals if name in entries]) > 1:
            raise InputError(f"`{both[0]}` and `{both[1]}` exclude each other; keep one")
    if ("test_labels_path" in entries) != ("labels_path" in entries and "test_path" in entries):
        raise InputError(
            "`test_labels_path` goes with both `labels_path` and `test_path`; give all three"
        )
