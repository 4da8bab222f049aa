"""ARFF, as Weka and KEEL write it. Each line is brought to the plain form that liac-arff reads."""

import re
from collections.abc import Iterable, Iterator

import arff
import pandas as pd

from hbounds.data.limits import Limits
from hbounds.data.readers.streams import open_lines
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^\s,}}])%.*")
_TABS = re.compile(rf"({_QUOTED})|\s*[,\t]\s*")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(?<=.),?\s*\{\s*([-+.\deE]+)\s*\}$")


def read_arff(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    outputs: list[str] = []
    with open_lines(path, spec.encoding) as stream:
        try:
            contents = arff.load(_plain(stream, outputs, limits, remarks))
        except arff.ArffException as error:  # whose own str() fails if the line holds a %
            raise ValueError(str(error.message).replace("%d", str(error.line))) from None
    names = [name for name, _ in contents["attributes"]]
    nominal = {name: "category" for name, kind in contents["attributes"] if isinstance(kind, list)}
    named = len(outputs) == 1 and outputs[0] in names[:-1] and spec.label is None
    frame = pd.DataFrame(contents["data"], columns=names).astype(nominal)
    return from_frame(frame, path, tuple(outputs) * named)


def _plain(
    lines: Iterable[str], outputs: list[str], limits: Limits, remarks: Remarks
) -> Iterator[str]:
    in_data = weighted = False
    rows = columns = 0
    for line in lines:
        line = (_COMMENT.sub(r"\1", line) if "%" in line else line).strip()
        if in_data:
            limits.check_values(rows := rows + bool(line), columns)
            if line.endswith("}") and (weight := _WEIGHT.search(line)):
                line, weighted = line[: weight.start()], weighted or float(weight[1]) != 1
            if "\t" in line:
                sparse = line.startswith("{")
                line = line.replace("\t", " ") if sparse else _TABS.sub(lambda m: m[1] or ",", line)
            line = line.replace("<null>", "?")
        elif declared := _ATTRIBUTE.fullmatch(line):
            columns += 1
            # To Weka an integer is any number, but liac-arff cuts off its fractions.
            kind = re.sub(r"(?i)^(integer|real|numeric)\s*([\[(].*)?$", "numeric", declared[2])
            line = f"@attribute {declared[1]} {re.sub(r'(?i)^date.*', 'string', kind)}"
        elif line.lower().startswith(("@input", "@output")):
            outputs += re.split(r"[\s,]+", line)[1:] * line.lower().startswith("@output")
            line = ""
        else:
            in_data, line = line.lower().startswith("@data"), line.replace("\t", " ")
        yield line
    if weighted:
        remarks.warnings.append("the file's row weights are not used: every row counts once")
