"""Parquet: a file or a dataset's shards, with Hugging Face's class names and encoded images."""

import json
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.readers import images
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, distinct_names, from_frame
from hbounds.data.remarks import Remarks


def read_parquet(
    paths: Sequence[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    shards: list[pa.Table] = []
    for path in paths:
        with open_bytes(path) as stream:
            file = pq.ParquetFile(stream)
            rows = file.metadata.num_rows + sum(map(len, shards))
            limits.check_values(rows, file.metadata.num_columns)
            shards.append(file.read())
    frame, schema = pa.concat_tables(shards).to_pandas(), shards[0].schema
    hub = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    classes = {
        n: f["names"] for n, f in hub.get("features", {}).items() if n in frame and "names" in f
    }
    for name, names in classes.items():  # −1 stands for no label
        codes = frame[name].fillna(-1).astype(int)
        frame[name] = pd.Categorical.from_codes(codes, distinct_names(names), ordered=True)
    table = from_frame(frame.reset_index() if any(frame.index.names) else frame, paths[0])
    table = replace(table, declared=tuple(classes))
    encoded = [f.name for f in schema if "binary" in str(f.type) and f.name not in spec.drop]
    return images.from_column(table, encoded, spec, limits, remarks) if encoded else table
