"""A dataset's description in words."""

from collections.abc import Iterable

from hbounds.core.listing import listed
from hbounds.data.dataset import Description
from hbounds.data.remarks import counted

_LISTED_CLASSES = 30
_LISTED_COLUMNS = 20


def describe(description: Description, gammas: Iterable[float] = ()) -> list[str]:
    """Lines of plain text for the log and the report, with each γ in the source's own units."""
    classes = []
    for name, count in zip(description.classes, description.counts, strict=True):
        rounded = f"{count:,.1f}".removesuffix(".0")
        classes.append(f"{name} ({rounded})")
    lines = [
        f"{description.train_rows:,} training and {description.test_rows:,} evaluation rows, "
        f"{counted(description.features, 'feature')}, {description.synthetic}",
        f"{len(classes)} classes: {listed(classes, _LISTED_CLASSES)}",
        f"p(y|x) from {description.label_source}",
    ]
    if description.image:
        lines.append(f"images of shape {list(description.image[:3])}")
    lines += description.notes
    lines += [_gamma_in_source_units(description, gamma) for gamma in gammas if gamma > 0]
    lines += [f"warning: {warning}" for warning in description.warnings]
    return lines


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
