"""The datasets that need no file: scikit-learn's bundled sets, the generators and witnesses."""

from dataclasses import replace

import numpy as np

from hbounds.core.listing import listed
from hbounds.data.dataset import Points
from hbounds.data.generators import GENERATORS
from hbounds.data.limits import Limits
from hbounds.data.lookup import find_columns
from hbounds.data.raw import RawData, Rows, as_frame, numbered
from hbounds.data.remarks import Remarks
from hbounds.data.source import Source
from hbounds.data.spec import BUNDLED, GENERATED_EVAL_SIZE, DatasetSpec
from hbounds.hypotheses.images import ImageShape
from hbounds.theory.witnesses import WITNESSES


def built_in(spec: DatasetSpec, limits: Limits, remarks: Remarks) -> RawData:
    """The rows of the spec's `source`."""
    if spec.source in BUNDLED:
        return _bundled(spec, remarks)
    if spec.source in GENERATORS:
        return _generated(spec, limits)
    return _witness(str(spec.name))


def _bundled(spec: DatasetSpec, remarks: Remarks) -> RawData:
    from sklearn import datasets  # which takes longer to import than most files take to read

    load = getattr(datasets, f"load_{spec.source}")
    bunch = load(as_frame=True)
    columns = tuple(bunch.frame.columns)
    classes = tuple(str(name) for name in bunch.target_names)
    dropped = find_columns("drop", spec.drop, columns[:-1])
    if dropped:
        remarks.notes.append(f"dropped as asked: {listed(dropped)}")
    source = Source(
        columns=columns,
        classes=classes,
        label_columns=columns[-1:],
        dropped=tuple(dropped),
        other_labels=numbered(len(classes)),
    )
    if spec.source == "digits":
        source = replace(source, white=16.0, image=ImageShape(1, 8, 8))
    one_hot_labels = np.eye(len(classes))[bunch.target]
    rows = Rows(bunch.data.drop(columns=dropped), one_hot_labels)
    return RawData(train=rows, test=None, source=source, label_source="one-hot labels")


def _generated(spec: DatasetSpec, limits: Limits) -> RawData:
    eval_size = spec.eval_size or GENERATED_EVAL_SIZE
    limits.check_classes(spec.classes)
    limits.check_values(spec.size + eval_size, max(spec.dim, spec.classes), "lower `size` or `dim`")
    # Each part has its own stream, so that `size` leaves the evaluation rows as they are.
    train_rng, test_rng = np.random.default_rng(spec.seed).spawn(2)
    generator = GENERATORS[str(spec.source)]
    train = generator(spec.layout, spec.size, train_rng)
    test = generator(spec.layout, eval_size, test_rng)
    return _synthetic(train, test, "the generator's formula")


def _witness(name: str) -> RawData:
    """A distribution with all its mass on the point x = 1."""
    point = Points(np.ones((1, 1)), np.array([WITNESSES[name].p]))
    return _synthetic(point, point, f"the witness {name}")


def _synthetic(train: Points, test: Points, label_source: str) -> RawData:
    return RawData(
        train=Rows(as_frame(train.x), train.p),
        test=Rows(as_frame(test.x), test.p),
        source=Source(columns=numbered(train.x.shape[1]), classes=numbered(train.p.shape[1])),
        label_source=label_source,
        is_synthetic=True,
    )
