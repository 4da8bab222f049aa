"""Choosing, from the training part alone, how each column becomes features."""

import pandas as pd

from hbounds.data.columns.row_index import ID_NAME
from hbounds.data.limits import Limits
from hbounds.data.preparation.encoding import Feature, owners
from hbounds.data.remarks import Remarks, listed, lookalikes
from hbounds.data.values import FEW_ROWS, as_text, is_numeric
from hbounds.errors import InputError


def choose_features(
    train: pd.DataFrame, test: pd.DataFrame, keep_constant: bool, limits: Limits, remarks: Remarks
) -> list[Feature]:
    """A median to fill each numeric column with, and the categories of each other one."""
    features, constant = [], []
    for name, column in train.items():
        feature = _numeric(column) if is_numeric(column) else _categorical(column)
        if column.isna().all() or (not keep_constant and _is_constant(column, feature)):
            constant.append(name)
        elif len(feature.get("categories", ())) == len(train) >= FEW_ROWS:
            remarks.warnings.append(
                f"column {name!r} looks like an id: its text differs in every training row, "
                "so it was dropped"
            )
        else:
            features.append(feature)
    if not features:
        raise InputError("no column varies over the training rows; check `label` and `drop`")
    if constant:
        remarks.notes.append(f"dropped as constant or empty in training: {listed(constant)}")
    _check_size(features, len(train) + len(test), limits)
    _remark(features, train, test, remarks)
    return features


def _numeric(column: pd.Series) -> Feature:
    return {"name": column.name, "fill": float(column.median()) if column.count() else 0.0}


def _categorical(column: pd.Series) -> Feature:
    # A missing value is a category of its own, spelt "".
    return {"name": column.name, "categories": sorted(as_text(column).fillna("").unique())}


def _is_constant(column: pd.Series, feature: Feature) -> bool:
    return column.min() == column.max() if "fill" in feature else len(feature["categories"]) == 1


def _check_size(features: list[Feature], rows: int, limits: Limits) -> None:
    widest = max(features, key=lambda feature: len(feature.get("categories", ())))
    cure = "use less data"
    if count := len(widest.get("categories", ())):
        cure = f"add {widest['name']!r}, with its {count:,} categories, to `drop`"
    limits.check_values(rows, len(owners(features)), cure)


def _remark(
    features: list[Feature], train: pd.DataFrame, test: pd.DataFrame, remarks: Remarks
) -> None:
    imputed, encoded, unseen = [], [], []
    for feature in features:
        name = feature["name"]
        if "fill" in feature:
            if missing := train[name].isna().sum() + test[name].isna().sum():
                imputed.append(f"{name} ({missing:,})")
            suspect = False
        else:
            categories = feature["categories"]
            gap = ", one for missing" if "" in categories else ""
            encoded.append(f"{name} ({len(categories):,}{gap})")
            if new := (~as_text(test[name]).fillna("").isin(categories)).sum():
                unseen.append(f"{name} ({new:,})")
            if alike := lookalikes(categories):
                remarks.warnings.append(
                    f"these look alike, but are separate categories of {name!r}: {listed(alike)}"
                )
            suspect = len(categories) > max(FEW_ROWS, len(train) / 2)
        if suspect or ID_NAME.search(name):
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
