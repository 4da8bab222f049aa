"""Applying a fitted encoder. Training rows and new rows go through this same code."""

from collections import Counter

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import NO_VALUE, canonical_forms, spellings
from hbounds.data.encoder import Categorical, Category, Encoder
from hbounds.data.values import OTHER_MARK, is_numeric

UNSEEN = -1  # the index of a value that is none of the categories
_BLOCK_VALUES = 4_000_000  # imputed at a time, so that the result is the only large array


def unscaled_values(encoder: Encoder, frame: pd.DataFrame) -> np.ndarray:
    """The imputed and one-hot encoded columns [n, d], in the source's units."""
    x = np.zeros((len(frame), len(encoder.column_names)))

    numbers = frame[[feature.name for feature in encoder.numeric]]
    fill = [feature.fill for feature in encoder.numeric]
    block_rows = max(1, _BLOCK_VALUES // x.shape[1])
    for start in range(0, len(x), block_rows):
        rows = slice(start, start + block_rows)
        block = numbers.iloc[rows].to_numpy(dtype=float, na_value=np.nan)
        x[rows, ~encoder.is_indicator] = np.where(np.isnan(block), fill, block)

    for feature in encoder.categorical:
        first_indicator = np.argmax(encoder.column_names == feature.name)
        indices = category_indices(feature, frame[feature.name], encoder.source.decimal)
        is_known = indices != UNSEEN
        x[is_known, first_indicator + indices[is_known]] = 1
    return x


def category_indices(feature: Categorical, column: pd.Series, decimal: str) -> np.ndarray:
    """Each cell's index among the feature's categories, or UNSEEN.

    A cell is matched by its spelling, and failing that by its canonical form, unless several
    categories have that form.
    """
    texts = [category for category in feature.categories if isinstance(category, str)]
    form_of: dict[Category, Category] = dict(
        zip(texts, canonical_forms(texts, decimal), strict=True)
    )
    forms = [form_of.get(category, category) for category in feature.categories]
    ambiguous = {form for form, count in Counter(forms).items() if count > 1}
    unusable = ambiguous | {NO_VALUE}  # an empty cell must not match a category named NA
    by_spelling = {category: index for index, category in enumerate(feature.categories)}
    by_form = {form: index for index, form in enumerate(forms) if form not in unusable}

    codes, distinct = pd.factorize(spellings(column, decimal, kept=texts).fillna(NO_VALUE))
    cell_forms = canonical_forms(distinct, decimal)
    other_mark_forms = canonical_forms(distinct, OTHER_MARK[decimal])
    indices = []
    for text, form, other_mark_form in zip(distinct, cell_forms, other_mark_forms, strict=True):
        if is_numeric(column) and text != NO_VALUE and form in ambiguous:
            raise InputError(
                f"column {feature.name!r} holds the number {text}, which several of its codes "
                "equal; give the column as text, as with `dtype=str` in pandas"
            )
        if text in by_spelling:
            indices.append(by_spelling[text])
        elif isinstance(form, str):  # no number with this decimal mark, but perhaps with the other
            indices.append(by_form.get(other_mark_form, UNSEEN))
        else:
            indices.append(by_form.get(form, UNSEEN))
    return np.array(indices, dtype=int)[codes]
