import math
from pathlib import Path
from typing import Annotated

import pytest

from hbounds.core.errors import InputError
from hbounds.core.validation import (
    Count,
    MagnitudeOrZero,
    NoneOrSeveral,
    Positive,
    Several,
    Share,
    Switch,
    Text,
    one_of,
    validate,
    whole,
)


@pytest.mark.parametrize(
    ("value_type", "given", "expected"),
    [
        (Count, "1e3", 1000),
        (Count, 4.0, 4),
        (Positive, "8 / 255", 8 / 255),
        (Positive, 2, 2.0),
        (MagnitudeOrZero, 0, 0.0),
        (Text, 2024, "2024"),
        (Text, Path("a/b"), "a/b"),
        (Several[Count], 3, (3,)),
        (Several[Count], [3, "3", 1], (3, 1)),
        (NoneOrSeveral[Count], [], ()),
    ],
)
def test_a_value_comes_out_alike_however_it_is_spelt(value_type, given, expected):
    assert repr(validate(value_type, given)) == repr(expected)  # 2 and 2.0 have different ids


def test_minus_zero_is_read_as_zero():
    assert math.copysign(1, validate(Share, "-0.0")) == 1


@pytest.mark.parametrize(
    ("value_type", "given", "message"),
    [
        (Count, 0, "key: 0 is out of range; use a whole number of 1 or more"),
        (Count, 1.5, "key: 1.5 is out of range"),
        (Count, "inf", "key: inf is out of range"),
        (Count, True, "key: True is not a number"),
        (Annotated[int, whole(2, 5)], 6, "key: 6 is out of range; use a whole number from 2 to 5"),
        (Positive, "nan", "key: 'nan' is not a number"),
        (Positive, "1/0", "key: '1/0' is not a number"),
        (Positive, math.inf, "key: inf is out of range"),
        (Share, 1, "key: 1 is not a share"),
        (Switch, 1, "key: 1 is not a switch; write true or false"),
        (Text, False, "key: False is not text; write it in quotes"),
        (Annotated[str, one_of("adam")], "adan", "key: unknown value 'adan'; did you mean 'adam'?"),
        (Several[Count], [], "key: the list is empty"),
        (Several[Count], 0, "key: 0 is out of range"),
        (Several[Count], [1, 1, 0], "key[2]: 0 is out of range"),
        (dict[Text, Several[Count]], {"a": [1, 0]}, "key.a[1]: 0 is out of range"),
        (dict[Text, Count], [1], "key: [1] is not a mapping"),
        (int, "x", "key: 'x' is not valid. Input should be a valid integer"),
    ],
)
def test_a_bad_value_gets_its_place_and_its_cause(value_type, given, message):
    with pytest.raises(InputError) as error:
        validate(value_type, given, "key")
    assert str(error.value).startswith(message)
