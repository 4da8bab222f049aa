"""Training rows and new rows alike, through the fitted encoder."""

from collections import Counter

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import NO_VALUE, canonical, spellings
from hbounds.data.encoder import Categorical, Category, Encoder
from hbounds.data.values import OTHER_MARK, is_numeric

UNSEEN = -1  # the place of a value that is none of the categories
_BLOCK_VALUES = 4_000_000  # that are imputed at a time, so that x is the only large array


def unscaled(encoder: Encoder, frame: pd.DataFrame) -> np.ndarray:
    """The imputed and one-hot encoded columns [n, d], in the source's units."""
    x = np.zeros((len(frame), len(encoder.owners)))
    numbers = frame[[feature.name for feature in encoder.numeric]]
    fill = [feature.fill for feature in encoder.numeric]
    step = max(1, _BLOCK_VALUES // x.shape[1])
    for start in range(0, len(x), step):
        block = numbers.iloc[start : start + step].to_numpy(dtype=float, na_value=np.nan)
        x[start : start + step, ~encoder.is_indicator] = np.where(np.isnan(block), fill, block)
    for feature in encoder.categorical:
        first = np.argmax(encoder.owners == feature.name)
        places = places_in(feature, frame[feature.name], encoder.source.decimal)
        known = places != UNSEEN
        x[known, first + places[known]] = 1
    return x


def places_in(feature: Categorical, column: pd.Series, decimal: str) -> np.ndarray:
    """Each cell's place among the categories: by its spelling, or else by its canonical form."""
    texts = [category for category in feature.categories if isinstance(category, str)]
    form_of: dict[Category, Category] = dict(zip(texts, canonical(texts, decimal), strict=True))
    forms = [form_of.get(category, category) for category in feature.categories]
    shared = {form for form, count in Counter(forms).items() if count > 1}
    by_spelling = {category: place for place, category in enumerate(feature.categories)}
    unusable = shared | {NO_VALUE}  # an empty cell is not the category NA
    by_form = {form: place for place, form in enumerate(forms) if form not in unusable}

    codes, distinct = pd.factorize(spellings(column, decimal, texts).fillna(NO_VALUE))
    places = []
    readings = canonical(distinct, decimal), canonical(distinct, OTHER_MARK[decimal])
    for text, form, with_other_mark in zip(distinct, *readings, strict=True):
        if is_numeric(column) and text != NO_VALUE and form in shared:
            raise InputError(
                f"column {feature.name!r} holds the number {text}, which several of its codes "
                "equal; give the column as text, as with `dtype=str` in pandas"
            )
        is_no_number = isinstance(form, str)
        by_value = by_form.get(with_other_mark if is_no_number else form, UNSEEN)
        places.append(by_spelling.get(text, by_value))
    return np.array(places, dtype=int)[codes]
