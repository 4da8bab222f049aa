"""A dataset's description in words."""

from collections.abc import Iterable

from hbounds.core.listing import listed
from hbounds.data.class_shares import Counts
from hbounds.data.corruption import Corruption
from hbounds.data.dataset import Description
from hbounds.data.remarks import counted

_LISTED_CLASSES = 30
_LISTED_COLUMNS = 20

SHARES_DIFFER = (
    "the training and evaluation parts have different class shares, so the population's "
    "estimates weigh the classes to bring them into line"
)


def describe(description: Description, gammas: Iterable[float] = ()) -> list[str]:
    """Lines of plain text for the log and the report, with each γ in the source's own units."""
    lines = [
        f"{description.train_rows:,} training and {description.test_rows:,} evaluation rows, "
        f"{counted(description.features, 'feature')}, {description.synthetic}",
        _classes(description),
        f"p(y|x) from {description.label_source}",
    ]
    if description.image:
        lines.append(f"images of shape {list(description.image[:3])}")
    lines += description.notes
    if description.shares_differ:
        lines.append(SHARES_DIFFER)
    lines += [_gamma_in_source_units(description, gamma) for gamma in gammas if gamma > 0]
    lines += [f"warning: {warning}" for warning in description.warnings]
    return lines


def describe_corruption(description: Description, corruption: Corruption) -> list[str]:
    """What is done to the training rows of the data with this description."""
    lines = []
    if corruption.imbalance is not None:
        kept = corruption.kept(description.expected_train_counts)
        lines.append(
            f"an imbalance of {corruption.imbalance:g} leaves each seed {_count(kept.sum())} "
            f"training rows: {_by_class(description, kept)}"
        )
    if corruption.label_noise:
        lines.append(
            f"{100 * corruption.label_noise:g}% of the training labels are changed to another "
            "class; the evaluation labels are the true ones"
        )
    return lines


def _classes(description: Description) -> str:
    heading = f"{len(description.classes)} classes"
    parts = [description.counts]
    if description.train_counts:
        heading += ", with their training + evaluation rows"
        parts = [description.train_counts, description.test_counts]
    return f"{heading}: {_by_class(description, *parts)}"


def _by_class(description: Description, *parts: Counts) -> str:
    """Such as "cat (35 + 15), dog (34 + 16)", for two parts."""
    classes = [
        f"{name} ({' + '.join(map(_count, counts))})"
        for name, *counts in zip(description.classes, *parts, strict=True)
    ]
    return listed(classes, _LISTED_CLASSES)


def _count(rows: float) -> str:
    return f"{rows:,.1f}".removesuffix(".0")


def _gamma_in_source_units(description: Description, gamma: float) -> str:
    distances = {name: gamma * unit for name, unit in description.units if unit > 0}
    if not distances:
        return f"γ = {gamma:.4g} moves no column"
    start = f"γ = {gamma:.4g} moves, in the data's own units,"
    least = f"{min(distances.values()):.4g}"
    most = f"{max(distances.values()):.4g}"
    if least == most and len(distances) > 3:
        return f"{start} any of {len(distances):,} columns by up to {most}"

    phrases = []
    for name, distance in distances.items():
        column = f"column {name}" if name.isdigit() else name
        phrases.append(f"{column} by up to {distance:.4g}")
    line = f"{start} {listed(phrases, _LISTED_COLUMNS)}"
    if len(phrases) > _LISTED_COLUMNS:
        line += f" (from {least} to {most} over all columns)"
    return line
