"""Rough estimates of time and memory on one CPU core, to size jobs and requests."""

from dataclasses import dataclass

from hbounds.experiment.config.grid import Cell, Config


@dataclass(frozen=True)
class Shape:
    train_rows: int
    test_rows: int
    features: int
    classes: int
    labels_per_point: float


# Assumed for a download that has not arrived.
UNKNOWN_SHAPE = Shape(49_000, 21_000, 784, 10, 1.0)


def _pass_seconds(cell: Cell, shape: Shape) -> float:
    """One point, forward and back."""
    products = cell.set.products(shape.features, shape.classes)
    values = shape.features + 4 * shape.classes + min(cell.set.width(shape.classes), 1000)
    return 8e-11 * products + (0.6e-9 if cell.norm > 1 else 2e-9) * values


def _training_seconds(cell: Cell, shape: Shape, rows: int, steps: int) -> float:
    attacked = cell.gamma and cell.objective.adversarial
    passes = (2.5 + (cell.training.attack_steps if attacked else 0)) * cell.set.trained
    batch = rows / 10 if cell.set.tabular else cell.training.batch_size
    return steps * passes * (8e-6 + batch * _pass_seconds(cell, shape))


def run_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    if cell.given:
        return 0.01
    rows = shape.test_rows if cell.set.tabular else cell.train_size or shape.train_rows
    total = _training_seconds(cell, shape, rows, cell.training.steps_for(rows))
    total *= cell.training.candidates
    settings, sweep = config.evaluation, 2 * shape.test_rows * _pass_seconds(cell, shape)
    for gamma in config.attacked_at(cell):
        attacks = 3 + (shape.labels_per_point if gamma == cell.gamma else 0)
        steps = 5 if cell.set.closed_form else settings.attack_steps * settings.restarts
        total += 0.005 + sweep * (attacks * steps if gamma else shape.classes)
        if gamma and settings.certify and cell.set.certified and not cell.set.closed_form:
            # A network the size of the default one on digits uses a tenth of both budgets.
            size = cell.set.width(shape.classes) * shape.features / 2048
            spent = settings.branches * 1e-5 + settings.milp_programs * 0.05 * (cell.norm != 2)
            total += spent * size * min(1.0, 0.1 * size + 0.05)
    return total + _narrowing_seconds(config, cell, shape) * settings.certify


def _narrowing_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    if not (cell.gamma and cell.set.certified) or (cell.set.closed_form and shape.features <= 3):
        return 0.0
    node = 4e-6 if cell.set.closed_form else 8e-6
    width = shape.features + cell.set.width(shape.classes)
    return config.evaluation.loss_branches * node * (0.5 + width / 100)


def fit_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    rows = min(shape.test_rows, config.evaluation.fit_points or shape.test_rows)
    steps = config.evaluation.fit_steps or cell.training.steps_for(rows)
    reference = config.evaluation.fit_steps or cell.training.steps_for(shape.train_rows)
    total = _training_seconds(cell, shape, rows, steps + reference)
    if cell.set.unbounded():  # its share of the two searches, with 512 rows in each of 200 steps
        passes = 400 * 512 * (config.evaluation.starts + 10) * (5.5 if cell.gamma else 2.5)
        total += (1.5 + passes * _pass_seconds(cell, shape)) / len(config.losses)
    if cell.set.closed_form and (size := shape.features * shape.classes) < 2000:
        total += 0.1 + 4e-9 * rows * size**2 + 3e-9 * size**3 + (0.5 if cell.gamma else 0)
    total += 60 * shape.test_rows * _pass_seconds(cell, shape)
    return total + _narrowing_seconds(config, cell, shape)


def curve_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    return min(3.0, 0.06 * shape.classes) * (5 if cell.loss.spec.code else 1)


def member_bytes(cell: Cell, shape: Shape) -> int:
    """What one more model adds to a stack in training."""
    if cell.set.tabular:
        return 40 * shape.test_rows * shape.classes
    batch = cell.training.batch_size * (shape.features + cell.set.width(shape.classes))
    return 40 * cell.set.products(shape.features, shape.classes) + 24 * batch


def job_megabytes(config: Config, cells: list[Cell], shape: Shape) -> int:
    """PyTorch and an evaluation's chunks, the data in both precisions, and the largest stack."""
    drawn = len({cell.seed for cell in cells}) * max(cell.train_size or 0 for cell in cells)
    data = 16 * (shape.train_rows + shape.test_rows + drawn) * (shape.features + 3 * shape.classes)
    # A user's network is not built here. This is about what ResNet-18 takes for each pixel.
    if not all(cell.set.batched for cell in cells):
        data += 4000 * shape.features * max(256, cells[0].training.batch_size)
    each = [member_bytes(cell, shape) * cell.training.candidates / 2**20 for cell in cells]
    return round(1500 + data / 2**20 + max(min(sum(each), config.resources.stack_mb), *each))
