"""The datasets that need no file: scikit-learn's bundled sets, the generators and witnesses."""

import numpy as np
from sklearn import datasets

from hbounds.data.dataset import Points
from hbounds.data.generators import GENERATORS
from hbounds.data.limits import Limits
from hbounds.data.lookup import find
from hbounds.data.raw import Raw, Rows, as_frame, numbered
from hbounds.data.remarks import Remarks, listed
from hbounds.data.source import Source
from hbounds.data.spec import BUNDLED, GENERATED_EVAL_SIZE, DatasetSpec
from hbounds.hypotheses.images import ImageShape
from hbounds.theory.witnesses import WITNESSES


def built_in(spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Raw:
    if spec.source in BUNDLED:
        return _bundled(spec, remarks)
    if spec.source in GENERATORS:
        return _generated(spec, limits)
    point = Points(np.ones((1, 1)), np.array([WITNESSES[str(spec.name)].p]))
    return _synthetic(point, point, f"the witness {spec.name}")


def _bundled(spec: DatasetSpec, remarks: Remarks) -> Raw:
    bunch = getattr(datasets, f"load_{spec.source}")(as_frame=True)
    columns = tuple(bunch.frame.columns)
    if dropped := find("drop", spec.drop, columns[:-1]):
        remarks.notes.append(f"dropped as asked: {listed(dropped)}")
    classes = tuple(map(str, bunch.target_names))
    source = Source(
        columns=columns,
        classes=classes,
        label_columns=columns[-1:],
        dropped=tuple(dropped),
        other_labels=numbered(len(classes)),
        white=16.0 if spec.source == "digits" else None,
        image=ImageShape(1, 8, 8) if spec.source == "digits" else None,
    )
    rows = Rows(bunch.data.drop(columns=dropped), np.eye(len(classes))[bunch.target])
    return Raw(rows, None, source, "one-hot labels")


def _generated(spec: DatasetSpec, limits: Limits) -> Raw:
    sizes = spec.size, spec.eval_size or GENERATED_EVAL_SIZE
    limits.check_classes(spec.classes)
    limits.check_values(sum(sizes), max(spec.dim, spec.classes), "lower `size` or `dim`")
    layout = spec.layout
    streams = np.random.default_rng(spec.seed).spawn(2)
    draw = GENERATORS[str(spec.source)]
    train, test = (draw(layout, size, rng) for size, rng in zip(sizes, streams, strict=True))
    return _synthetic(train, test, "the generator's formula")


def _synthetic(train: Points, test: Points, label_source: str) -> Raw:
    return Raw(
        train=Rows(as_frame(train.x), train.p),
        test=Rows(as_frame(test.x), test.p),
        source=Source(columns=numbered(train.x.shape[1]), classes=numbered(train.p.shape[1])),
        label_source=label_source,
        synthetic="synthetic",
    )
