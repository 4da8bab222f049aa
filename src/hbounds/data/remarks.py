"""What was done to a dataset on its way in, gathered for its description."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from unicodedata import normalize


@dataclass(frozen=True)
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many are left out."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def lookalikes(names: Iterable[str]) -> list[str]:
    """The names that differ from another only in case, spacing or a closing full stop."""
    groups = defaultdict(list)
    for name in names:
        groups["".join(normalize("NFKC", name).casefold().split()).rstrip(".")].append(name)
    return [repr(name) for group in groups.values() if len(group) > 1 for name in group]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
