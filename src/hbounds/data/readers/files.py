"""A dataset's files and folders, gathered into a training table and perhaps a test table."""

from pathlib import Path

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.lookup import find_columns
from hbounds.data.parts import train_and_test_names
from hbounds.data.readers.arrays import with_labels
from hbounds.data.readers.arrow import read_parquet
from hbounds.data.readers.cifar import read_cifar
from hbounds.data.readers.detection import explaining_errors, format_of, read_file
from hbounds.data.readers.images import read_image_folders, resized_table
from hbounds.data.readers.libsvm import read_libsvm
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import counts_rows


def read_tables(spec: DatasetSpec, limits: Limits, remarks: Remarks) -> list[Table]:
    """The training table, and the test table if there is one."""
    paths = [path for path in (spec.path, spec.test_path) if path]
    if Path(paths[0]).is_dir():
        tables = _read_folders([Path(path) for path in paths], spec, limits, remarks)
    elif format_of(paths[0], spec) == "libsvm":
        with explaining_errors(" or ".join(dict.fromkeys(paths)), "libsvm", spec):
            tables = read_libsvm(paths, spec, limits)
    else:
        tables = [table for path in paths for table in read_file(path, spec, limits, remarks)]
    if len(tables) > 2:
        raise InputError(f"{paths[0]} has a test part of its own; remove `test_path`")

    label_paths = [path for path in (spec.labels_path, spec.test_labels_path) if path]
    for index, path in enumerate(label_paths):
        tables[index] = with_labels(tables[index], _read_labels(path, spec, limits))
    if spec.image_size:
        tables = [resized_table(table, spec, limits, remarks) for table in tables]
    return tables


def _read_folders(
    folders: list[Path], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """The tables in folders of Parquet shards, of CIFAR's batches or of images."""
    if _files_in(folders[0], ".parquet"):
        parts = _files_by_part(folders, ".parquet", remarks)
        with explaining_errors(str(folders[0]), "parquet", spec):
            return [read_parquet(files, spec, limits, remarks) for files in parts]
    if _files_in(folders[0], ".bin"):
        parts = _files_by_part(folders, ".bin", remarks)
        with explaining_errors(str(folders[0]), "cifar", spec):
            return [read_cifar(files, limits) for files in parts]
    return read_image_folders(folders, spec, limits, remarks)


def _files_in(folder: Path, suffix: str) -> list[str]:
    """The names of its files with this suffix, in order, without hidden ones."""
    return [file.name for file in sorted(folder.glob(f"[!.]*{suffix}"))]


def _files_by_part(folders: list[Path], suffix: str, remarks: Remarks) -> list[list[str]]:
    """The paths of each part. A folder is one part, or two if its files are named for them."""
    parts = []
    for folder in folders:
        names = _files_in(folder, suffix)
        if not names:
            raise InputError(
                f"{folder} holds no {suffix} files, as the training folder does; save both alike"
            )
        named_parts = [list(part.values()) for part in train_and_test_names(names, remarks)]
        for part in named_parts or [names]:
            parts.append([str(folder / name) for name in part])
    return parts


def _read_labels(path: str, spec: DatasetSpec, limits: Limits) -> Table:
    """A file of labels: its one column, the one that `label` picks, or one for each class."""
    label_spec = DatasetSpec(encoding=spec.encoding, header=spec.header)
    table = read_file(path, label_spec, limits, Remarks())[0]
    if spec.label is not None:
        return table.select(find_columns("label", [spec.label], table.columns))
    if len(table.columns) == 1:
        return table

    if (
        format_of(path, label_spec) == "idx"
    ):  # its further columns describe the rows, and are no votes
        raise InputError(
            f"{path} has {len(table.columns)} columns; name the column of classes, as in "
            "`label: 0`, or save soft labels as .npy"
        )
    for name, column in table.frame.items():
        if counts_rows(pd.to_numeric(column, errors="coerce"), len(column)):
            raise InputError(
                f"{path} would be read as votes, but its column {name!r} looks like an id; "
                "name the column of classes as `label`"
            )
    return table
