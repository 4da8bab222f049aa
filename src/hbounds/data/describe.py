"""A dataset's description in words."""

from collections.abc import Iterable

from hbounds.data.dataset import Description
from hbounds.data.remarks import counted, listed


def describe(description: Description, gammas: Iterable[float] = ()) -> list[str]:
    """Lines of plain text for the log and the report, with each γ in the source's own units."""
    counts = zip(description.classes, description.counts, strict=True)
    classes = (f"{name} ({count:,.1f}".removesuffix(".0") + ")" for name, count in counts)
    return [
        f"{description.train_rows:,} training and {description.test_rows:,} evaluation rows, "
        f"{counted(description.features, 'feature')}, {description.synthetic}",
        f"{len(description.classes)} classes: {listed(classes, 30)}",
        f"p(y|x) from {description.label_source}",
        *(f"images of shape {list(image[:3])}" for image in [description.image] if image),
        *description.notes,
        *(_in_units(description, gamma) for gamma in gammas if gamma > 0),
        *(f"warning: {warning}" for warning in description.warnings),
    ]


def _in_units(description: Description, gamma: float) -> str:
    moves = {name: gamma * unit for name, unit in description.units if unit > 0}
    if not moves:
        return f"γ = {gamma:.4g} moves no column"
    start = f"γ = {gamma:.4g} moves, in the data's own units,"
    least, most = f"{min(moves.values()):.4g}", f"{max(moves.values()):.4g}"
    if least == most and len(moves) > 3:
        return f"{start} any of {len(moves):,} columns by up to {most}"
    each = (
        f"{'column ' if name.isdigit() else ''}{name} by up to {move:.4g}"
        for name, move in moves.items()
    )
    span = f" (from {least} to {most} over all columns)" if len(moves) > 20 else ""
    return f"{start} {listed(each, 20)}{span}"
