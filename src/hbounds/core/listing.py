"""Lists and counts as a message gives them."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many are left out."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
