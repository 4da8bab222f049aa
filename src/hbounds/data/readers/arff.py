"""ARFF, as Weka and KEEL write it. Each line is brought to the plain form that liac-arff reads."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import arff
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.streams import open_lines
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.spec import DatasetSpec

# Where a pattern starts with a quoted text, that text is matched only to be kept as it is.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^\s,}}])%.*")
_SEPARATOR = re.compile(rf"({_QUOTED})|\s*[,\t]\s*")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_NUMERIC_TYPE = re.compile(r"(integer|real|numeric)\s*([\[(].*)?", re.IGNORECASE)
_ROW_WEIGHT = re.compile(r"(?<=.)\{\s*[-+.\deE]+\s*\}$")


def read_arff(path: str, spec: DatasetSpec, limits: Limits) -> Table:
    outputs: list[str] = []
    with open_lines(path, spec.encoding) as lines:
        try:
            contents = arff.load(_plain_lines(lines, outputs, path, limits))
        except arff.ArffException as error:  # whose own str() fails if the line holds a %
            raise ValueError(str(error.message).replace("%d", str(error.line))) from None
    attributes = contents["attributes"]
    names = [name for name, _ in attributes]
    nominal = {name: "category" for name, kind in attributes if isinstance(kind, list)}
    frame = pd.DataFrame(contents["data"], columns=names).astype(nominal)
    table = from_frame(frame, path)
    if spec.label is None and len(outputs) == 1 and outputs[0] in names[:-1]:
        return replace(table, label_columns=(outputs[0],))
    return table


def _plain_lines(
    lines: Iterable[str], outputs: list[str], path: str, limits: Limits
) -> Iterator[str]:
    """One plain line for each line, so that errors keep their numbers.

    The columns that KEEL's `@outputs` names as the labels are appended to `outputs`.
    """
    in_data = False
    row_count = 0
    column_count = 0
    for number, raw_line in enumerate(lines, start=1):
        line = _without_comment(raw_line)
        if in_data:
            if line:
                row_count += 1
                limits.check_values(row_count, column_count)
            if line.endswith("}") and _ROW_WEIGHT.search(line):
                raise InputError(
                    f"{path}, line {number}: the row ends in a weight, but every row counts once "
                    "here; delete the weights"
                )
            yield _plain_row(line)
            continue

        attribute = _ATTRIBUTE.fullmatch(line)
        if attribute:
            column_count += 1
            yield f"@attribute {attribute[1]} {_plain_type(attribute[2])}"
        elif line.lower().startswith("@output"):
            outputs.extend(re.split(r"[\s,]+", line)[1:])
            yield ""
        elif line.lower().startswith("@input"):
            yield ""
        else:
            in_data = line.lower().startswith("@data")
            yield line.replace("\t", " ")


def _without_comment(line: str) -> str:
    if "%" in line:
        line = _COMMENT.sub(r"\1", line)
    return line.strip()


def _plain_type(kind: str) -> str:
    # To Weka an integer is any number, but liac-arff cuts off its fractions. KEEL adds a range.
    if _NUMERIC_TYPE.fullmatch(kind):
        return "numeric"
    if kind.lower().startswith("date"):
        return "string"
    return kind


def _plain_row(line: str) -> str:
    """The row without tabs, and with ARFF's missing value in place of KEEL's."""
    is_sparse = line.startswith("{")
    if is_sparse:
        line = line.replace("\t", " ")
    elif "\t" in line:
        line = _SEPARATOR.sub(lambda match: match[1] or ",", line)
    return line.replace("<null>", "?")
