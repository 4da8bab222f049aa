"""Fitting the encoder: how each column becomes features, chosen from the training part alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.categories import NO_VALUE, canonical_forms, spellings
from hbounds.data.columns.identifiers import MENTIONS_ID
from hbounds.data.encoder import Categorical, Encoder, Feature, Numeric
from hbounds.data.encoding import UNSEEN, category_indices
from hbounds.data.limits import Limits
from hbounds.data.raw import RawData
from hbounds.data.remarks import Remarks, lookalikes
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import FEW_ROWS, is_numeric


def fit_encoder(
    raw: RawData,
    train: pd.DataFrame,
    test: pd.DataFrame,
    spec: DatasetSpec,
    limits: Limits,
    remarks: Remarks,
) -> Encoder:
    """The encoder of the `train` columns, as yet without its scaling.

    The `test` columns are only checked against it, and counted in the remarks.
    """
    source = raw.source
    has_pixels = bool(source.white or source.image)
    keep_constant = has_pixels or raw.is_synthetic or spec.scale == "none"
    encoder = Encoder(source, _fit_features(train, source.decimal, keep_constant, remarks))

    _check_size(encoder, len(train) + len(test), limits)
    if raw.test is not None:
        _require_known_categories(encoder, test)
    _note_encoding(encoder, train, test, remarks)
    _warn_of_doubtful_columns(encoder, len(train), remarks)

    if has_pixels and not encoder.categorical:
        darkest = float(train.min().min())
        brightest = float(train.max().max())
        source = replace(source, pixel_range=(darkest, brightest))
    if len(encoder.numeric) < train.shape[1]:  # the pixels that are left make no image
        source = replace(source, image=None)
    return replace(encoder, source=source)


def _fit_features(
    train: pd.DataFrame, decimal: str, keep_constant: bool, remarks: Remarks
) -> tuple[Feature, ...]:
    """A median to fill each numeric column with, and the categories of each other one."""
    features: list[Feature] = []
    dropped = []
    for name, column in train.items():
        if column.isna().all():
            dropped.append(name)
            continue
        feature: Feature
        if is_numeric(column):
            feature = Numeric(str(name), fill=float(column.median()))
            varies = column.min() != column.max()
        else:
            feature = _fit_categories(column, decimal)
            varies = feature.size > 1
        if varies or keep_constant:
            features.append(feature)
        else:
            dropped.append(name)
    if not features:
        raise InputError("no column varies over the training rows; check `label` and `drop`")
    if dropped:
        remarks.notes.append(f"dropped as constant or empty in training: {listed(dropped)}")
    return tuple(features)


def _fit_categories(column: pd.Series, decimal: str) -> Categorical:
    """The categories are numbers or booleans if all are, and otherwise their spellings.

    Codes such as 250.1 and 250.10 would be one number, so they stay text, and apart.
    """
    texts = sorted(spellings(column, decimal).fillna(NO_VALUE).unique())
    forms = canonical_forms(texts, decimal)
    present = [form for text, form in zip(texts, forms, strict=True) if text != NO_VALUE]
    types = {type(form) for form in present}
    of_one_type = types <= {int, float} or types == {bool}
    stay_distinct = len(set(present)) == len(present)
    categories = forms if of_one_type and stay_distinct else texts
    return Categorical(str(column.name), tuple(categories))


def _check_size(encoder: Encoder, rows: int, limits: Limits) -> None:
    cure = "use less data"
    if encoder.categorical:
        widest = max(encoder.categorical, key=lambda feature: feature.size)
        cure = f"add {widest.name!r}, with its {widest.size:,} categories, to `drop`"
    limits.check_values(rows, sum(feature.size for feature in encoder.features), cure)


def _require_known_categories(encoder: Encoder, test: pd.DataFrame) -> None:
    """Refuse a test file that spells all of a column's categories otherwise than training does.

    The column would be all zeros, and the models would be judged without it.
    """
    for feature in encoder.categorical:
        values = test[feature.name].dropna()
        indices = category_indices(feature, values, encoder.source.decimal)
        if len(values) >= FEW_ROWS and (indices == UNSEEN).all():
            raise InputError(
                f"the test part's column {feature.name!r} holds {listed(values.unique(), 4)}, "
                f"but the training part's holds only {listed(feature.categories, 4)}; spell them "
                "alike, or `drop` the column"
            )


def _note_encoding(
    encoder: Encoder, train: pd.DataFrame, test: pd.DataFrame, remarks: Remarks
) -> None:
    """Note which columns were imputed or one-hot encoded, and count the unseen categories."""
    imputed = []
    for numeric in encoder.numeric:
        missing_count = train[numeric.name].isna().sum() + test[numeric.name].isna().sum()
        if missing_count:
            imputed.append(f"{numeric.name} ({missing_count:,})")

    encoded = []
    unseen = []
    for feature in encoder.categorical:
        for_missing = ", one for empty, NA or None" if NO_VALUE in feature.categories else ""
        encoded.append(f"{feature.name} ({feature.size:,}{for_missing})")
        indices = category_indices(feature, test[feature.name], encoder.source.decimal)
        unseen_count = np.count_nonzero(indices == UNSEEN)
        if unseen_count:
            unseen.append(f"{feature.name} ({unseen_count:,})")

    if imputed:
        remarks.notes.append(f"missing values filled with the training median: {listed(imputed)}")
    if encoded:
        remarks.notes.append(f"categories one-hot encoded: {listed(encoded)}")
    if unseen:
        remarks.notes.append(
            "evaluation rows with a category unseen in training, encoded as all zeros: "
            + listed(unseen)
        )


def _warn_of_doubtful_columns(encoder: Encoder, train_rows: int, remarks: Remarks) -> None:
    """Warn of categories that may be one misspelt, and of columns that may be ids."""
    for feature in encoder.features:
        name = feature.name
        if isinstance(feature, Categorical):
            alike = lookalikes(text for text in feature.categories if isinstance(text, str))
            if alike:
                remarks.warnings.append(
                    f"these look alike, but are separate categories of {name!r}: {listed(alike)}"
                )
        mostly_distinct = feature.size > max(FEW_ROWS, train_rows / 2)
        if mostly_distinct or MENTIONS_ID.search(name):
            remarks.warnings.append(
                f"column {name!r} looks like an id, which can leak the label; if so, `drop` it"
            )
