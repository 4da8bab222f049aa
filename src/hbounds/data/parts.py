"""Telling from their names which arrays, files or folders are for training, and which held out."""

import re
from collections import defaultdict
from collections.abc import Iterable

from hbounds.data.remarks import Remarks, listed

_STEM = "[xyp]|data|set|fea|gnd|(?:label|image|feature|target)s?"
_MARKED = re.compile(
    rf"(|{_STEM}|.*[\W_])"
    r"(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|val|valid|validation|dev|eval|holdout)"
    rf"(?P<rest>|{_STEM}|[^a-z].*)"
)


def parts_of(names: Iterable[str], remarks: Remarks) -> list[dict[str, str]]:
    """The training part's names and the held-out part's, each by what is left without its mark.

    Nothing, unless there are both. A validation part is held out where there is no test part.
    """
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if mark := _MARKED.fullmatch(name.lower()):
            part = "train" if mark["train"] else "test" if mark["test"] else "validation"
            found[part][(mark[1] + mark["rest"]).strip("_")] = name
        else:
            found[""][name.lower()] = name
    train = found.pop("train", None) or found.pop("", {})
    held_out = found.pop("test", None) or found.pop("validation", {})
    if not (train and held_out):
        return []
    if unused := [name for part in found.values() for name in part.values()]:
        remarks.warnings.append(f"in neither the training nor the test part: {listed(unused)}")
    return [train, held_out]
