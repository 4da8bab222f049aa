"""Telling from their names which arrays, files or folders are for training, and which held out."""

import re
from collections import defaultdict
from collections.abc import Iterable

from hbounds.core.listing import listed
from hbounds.data.remarks import Remarks

# Words that may touch a part's name without a separator, as in `xtrain` or `testlabels`.
_JOINED_WORD = "[xyp]|data|set|(?:label|image|feature|target)s?"
_NAME_WITH_PART = re.compile(
    rf"(?P<before>|{_JOINED_WORD}|.*[\W_])"
    r"(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|val|valid|validation|dev|eval|holdout)"
    rf"(?P<after>|{_JOINED_WORD}|[^a-z].*)"
)


def train_and_test_names(names: Iterable[str], remarks: Remarks) -> list[dict[str, str]]:
    """The names of the training part and of the test part, or [] unless there are both.

    Each part maps a name's stem to the name: [{"x": "x_train"}, {"x": "x_test"}]. Names that
    mention no part stand in for a missing training part, and a validation part for a missing
    test part.
    """
    by_part: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        part, stem = _part_and_stem(name.lower())
        by_part[part][stem] = name

    train = by_part.pop("train", None) or by_part.pop("unmarked", {})
    test = by_part.pop("test", None) or by_part.pop("validation", {})
    if not train or not test:
        return []
    unused = [name for part in by_part.values() for name in part.values()]
    if unused:
        remarks.warnings.append(f"in neither the training nor the test part: {listed(unused)}")
    return [train, test]


def _part_and_stem(name: str) -> tuple[str, str]:
    match = _NAME_WITH_PART.fullmatch(name)
    if match is None:
        return "unmarked", name
    stem = (match["before"] + match["after"]).strip("_")
    if match["train"]:
        return "train", stem
    if match["test"]:
        return "test", stem
    return "validation", stem
