"""Choosing, from the training part alone, how each column becomes features."""

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import NO_VALUE, canonical, spellings
from hbounds.data.columns.identifiers import MENTIONS_ID
from hbounds.data.encoder import Categorical, Encoder, Feature, Numeric
from hbounds.data.encoding import UNSEEN, places_in
from hbounds.data.limits import Limits
from hbounds.data.remarks import Remarks, listed, lookalikes
from hbounds.data.source import Source
from hbounds.data.values import FEW_ROWS, is_numeric


def fit_encoder(
    source: Source, train: pd.DataFrame, keep_constant: bool, remarks: Remarks
) -> Encoder:
    """A median to fill each numeric column with, and the categories of each other one."""
    features: list[Feature] = []
    constant = []
    for name, column in train.items():
        numeric = is_numeric(column)
        feature = _numeric(column) if numeric else _categorical(column, source.decimal)
        varies = column.min() != column.max() if numeric else feature.size > 1
        if column.notna().any() and (varies or keep_constant):
            features.append(feature)
        else:
            constant.append(name)
    if not features:
        raise InputError("no column varies over the training rows; check `label` and `drop`")
    if constant:
        remarks.notes.append(f"dropped as constant or empty in training: {listed(constant)}")
    return Encoder(source, tuple(features))


def _numeric(column: pd.Series) -> Numeric:
    return Numeric(str(column.name), float(column.median()) if column.count() else 0.0)


def _categorical(column: pd.Series, decimal: str) -> Categorical:
    """Codes such as 250.1 and 250.10 are one number, so they stay text, and apart."""
    texts = sorted(spellings(column, decimal).fillna(NO_VALUE).unique())
    forms = canonical(texts, decimal)
    present = [form for text, form in zip(texts, forms, strict=True) if text != NO_VALUE]
    kinds = {type(form) for form in present}
    typed = (kinds <= {int, float} or kinds == {bool}) and len(set(present)) == len(present)
    return Categorical(str(column.name), tuple(forms if typed else texts))


def check_size(encoder: Encoder, rows: int, limits: Limits) -> None:
    cure = "use less data"
    if encoder.categorical:
        widest = max(encoder.categorical, key=lambda feature: feature.size)
        cure = f"add {widest.name!r}, with its {widest.size:,} categories, to `drop`"
    limits.check_values(rows, sum(feature.size for feature in encoder.features), cure)


def require_known_categories(encoder: Encoder, test: pd.DataFrame) -> None:
    """A test file that spells a column's categories otherwise would be judged without it."""
    for feature in encoder.categorical:
        values = test[feature.name].dropna()
        places = places_in(feature, values, encoder.source.decimal)
        if len(values) >= FEW_ROWS and (places == UNSEEN).all():
            raise InputError(
                f"the test part's column {feature.name!r} holds {listed(values.unique(), 4)}, "
                f"but the training part's only {listed(feature.categories, 4)}; spell them alike, "
                "or `drop` the column"
            )


def remark_on_features(
    encoder: Encoder, train: pd.DataFrame, test: pd.DataFrame, remarks: Remarks
) -> None:
    imputed, encoded, unseen = [], [], []
    for feature in encoder.features:
        name = feature.name
        if isinstance(feature, Numeric):
            if missing := train[name].isna().sum() + test[name].isna().sum():
                imputed.append(f"{name} ({missing:,})")
        else:
            gap = ", one for empty, NA or None" if NO_VALUE in feature.categories else ""
            encoded.append(f"{name} ({feature.size:,}{gap})")
            places = places_in(feature, test[name], encoder.source.decimal)
            if new := np.count_nonzero(places == UNSEEN):
                unseen.append(f"{name} ({new:,})")
            if alike := lookalikes(c for c in feature.categories if isinstance(c, str)):
                remarks.warnings.append(
                    f"these look alike, but are separate categories of {name!r}: {listed(alike)}"
                )
        if feature.size > max(FEW_ROWS, len(train) / 2) or MENTIONS_ID.search(name):
            remarks.warnings.append(
                f"column {name!r} looks like an id, which can leak the label; if so, `drop` it"
            )
    for what, columns in (
        ("missing values filled with the training median", imputed),
        ("categories one-hot encoded", encoded),
        ("evaluation rows with a category unseen in training, encoded as all zeros", unseen),
    ):
        if columns:
            remarks.notes.append(f"{what}: {listed(columns)}")
