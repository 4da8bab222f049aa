"""Notes and warnings about what was done to a dataset, and the phrases that they share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from unicodedata import normalize


@dataclass(frozen=True)
class Remarks:
    """Each step of reading and preparing appends to these, and the description shows them."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def lookalikes(names: Iterable[str]) -> list[str]:
    """The names that differ from another only in case, spacing or a closing full stop, quoted."""
    by_plain_form = defaultdict(list)
    for name in names:
        folded = normalize("NFKC", name).casefold()
        plain_form = "".join(folded.split()).rstrip(".")
        by_plain_form[plain_form].append(name)
    return [repr(name) for alike in by_plain_form.values() if len(alike) > 1 for name in alike]
