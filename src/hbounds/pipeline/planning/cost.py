"""Rough estimates of time and memory on one CPU core, to size jobs and requests."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hbounds.config.grid import VALIDATION_ROWS, Cell, Config
from hbounds.hypotheses.size import Size
from hbounds.training.objectives import PGD


@dataclass(frozen=True)
class Shape:
    train_rows: int
    test_rows: int
    features: int
    classes: int
    labels_per_point: float
    sizes: Mapping[str, Size] = field(default_factory=dict)  # of a user's networks, by label

    def size(self, cell: Cell) -> Size:
        products = cell.set.products(self.features, self.classes)
        usual = Size(products, cell.set.width(self.classes), products)
        return self.sizes.get(cell.hypothesis.label, usual)


# Assumed for a download that has not arrived.
UNKNOWN_SHAPE = Shape(49_000, 21_000, 784, 10, 1.0)
_NODE_SECONDS = 4e-4  # of a network's certificate


def _pass_seconds(cell: Cell, shape: Shape) -> float:
    """One point, forward and back."""
    size = shape.size(cell)
    values = shape.features + 4 * shape.classes
    values += min(size.width, 1000) if cell.set.batched else 15 * size.width
    return 8e-11 * size.products + (0.6e-9 if cell.norm > 1 else 2e-9) * values


def training_passes(cell: Cell) -> float:
    """For each row of a batch."""
    attacks = cell.training.attack_steps if cell.objective.attacks else 0
    more = attacks + 4 * cell.objective.traces if cell.gamma else 0
    return (2.5 + more) * cell.set.trained


def network_passes(config: Config, cell: Cell, shape: Shape) -> float:
    """For each evaluation row: attacks on the margin, the rivals and the loss, and float64."""
    settings, total = config.evaluation, 0.0
    for gamma in config.attacked_at(cell):
        goals = min(9, shape.classes - 1) + 2 * shape.labels_per_point * (gamma == cell.gamma)
        attacks = settings.attack_steps * (1 + goals * settings.restarts) + settings.queries / 2
        total += 2 + (attacks + 50) * (gamma > 0)
    return total


def network_rows(cell: Cell, shape: Shape) -> int:
    """How many of them go through together on a CPU, as `Distribution.chunks` has it."""
    usual = max(shape.features, cell.set.width(shape.classes))
    return max(1, min(2**20 // usual, 2**23 // shape.size(cell).width, shape.test_rows))


def _training_seconds(cell: Cell, shape: Shape, rows: int) -> float:
    batch = rows / 10 if cell.set.tabular else cell.training.batch_size
    start, share = (7e-6, 0.75) if cell.set.batched and not cell.objective.traces else (1e-3, 1)
    step = training_passes(cell) * (start + share * batch * _pass_seconds(cell, shape))
    labels = 1 if cell.gamma else min(shape.labels_per_point, 12)
    return cell.training.steps_for(rows) * (step + cell.set.trained * (3e-5 + 4e-6 * labels))


def run_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    if cell.given:
        return 0.01
    rows = shape.test_rows if cell.set.tabular else cell.train_size or shape.train_rows
    total = _training_seconds(cell, shape, rows)
    total *= cell.training.candidates
    if cell.set.closed_form and (work := rows * (shape.features * shape.classes) ** 2) <= 1e9:
        total += 7e-11 * work  # the duality gap
    settings, sweep = config.evaluation, 2 * shape.test_rows * _pass_seconds(cell, shape)
    if cell.validated:  # one more attack, on the target alone
        held = min(cell.held_out * rows, max(shape.test_rows, VALIDATION_ROWS))
        passes = settings.attack_steps * settings.restarts * min(10, shape.classes)
        attacked = cell.gamma and not cell.set.closed_form
        total += held * _pass_seconds(cell, shape) * (passes if attacked else 2)
    if not cell.set.batched:
        attacked = sum(gamma > 0 for gamma in config.attacked_at(cell))
        nodes = attacked * settings.branches + (cell.gamma > 0) * settings.loss_branches
        most = shape.test_rows * shape.size(cell).width * _pass_seconds(cell, shape)
        total += min(nodes * _NODE_SECONDS, most) * settings.certify
        return total + sweep / 2 * network_passes(config, cell, shape)
    for gamma in config.attacked_at(cell):
        attacks = 3 + (shape.labels_per_point if gamma == cell.gamma else 0)
        steps = 5 if cell.set.closed_form else settings.attack_steps * settings.restarts
        total += 0.005 + sweep * (attacks * steps if gamma else shape.labels_per_point + 3)
        if gamma and settings.certify and cell.set.certified and not cell.set.closed_form:
            # A network the size of the default one on digits uses a tenth of both budgets.
            size = cell.set.width(shape.classes) * shape.features / 2048
            spent = settings.branches * 4e-6 + settings.milp_programs * 0.02 * (cell.norm != 2)
            total += spent * size * min(1.0, 0.1 * size + 0.05)
    return total + _narrowing_seconds(config, cell, shape) * settings.certify


def _narrowing_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    if not (cell.gamma and cell.set.certified) or (cell.set.closed_form and shape.features <= 3):
        return 0.0
    square = shape.features == 2 and cell.norm > 2  # where most losses take a network's crossings
    node = 1e-6 if cell.set.closed_form or square else 3e-6
    width = shape.features + cell.set.width(shape.classes)
    return config.evaluation.loss_branches * node * (0.5 + width / 100)


def fit_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    if not cell.set.batched:  # it has only meeting points
        return 1 + shape.test_rows * 1e-3
    settings, pairs = config.evaluation, shape.test_rows * shape.labels_per_point
    rows = min(shape.test_rows, settings.fit_points or shape.test_rows)
    total = 0.0
    for count, warm in ((shape.train_rows, False), (rows, True)):
        fitted = replace(cell, training=settings.fit_training(count, warm), objective=PGD)
        total += _training_seconds(fitted, shape, count)
    if cell.set.unbounded():  # its share of the two searches, by the rows of all their steps
        starts = settings.starts + 32 if shape.features * shape.classes < 100 else 20
        passes = 2 * 25_600 * starts * (4.5 if cell.gamma else 2.5)
        total += (1 + passes * _pass_seconds(cell, shape)) / len(config.losses)
        measured = (1e-5 + 100 * _pass_seconds(cell, shape)) * pairs
        total += len(settings.frontier) * (0.05 + measured if cell.gamma else 0.02)
    if cell.set.closed_form and (size := shape.features * shape.classes) < 2000:
        total += 0.05 + 2e-10 * (rows + size) * size**2 * (7 if cell.gamma else 1)
        if shape.labels_per_point > 1:  # the mixed attacks, or the set bound's options
            total += pairs * (8e-7 * shape.features if cell.gamma else 1.8e-6 * shape.classes**2)
    elif cell.gamma and shape.features <= 3:
        total += 5e-5 * settings.meeting_points
    total += 60 * shape.test_rows * _pass_seconds(cell, shape)
    return total + 1.5 * _narrowing_seconds(config, cell, shape)


def curve_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    return min(3.0, 0.06 * shape.classes) * (5 if cell.loss.spec.code else 1)


def member_bytes(cell: Cell, shape: Shape) -> int:
    """What one more model adds to a stack in training."""
    if cell.set.tabular:
        return 40 * shape.test_rows * shape.classes
    size = shape.size(cell)
    if not cell.set.batched:  # in both precisions, with the optimizer's state and a checkpoint's
        return 100 * size.parameters + 24 * cell.training.batch_size * shape.features
    return 40 * size.parameters + 24 * cell.training.batch_size * (shape.features + size.width)


def _activation_bytes(cell: Cell, shape: Shape) -> int:
    """Of a user's network: for a batch and its gradients, or for an attack on each rival."""
    copies = 6 if cell.gamma and cell.objective.traces else 2 if cell.objective != PGD else 1
    rows = max(copies * cell.training.batch_size * cell.set.trained, 9 * network_rows(cell, shape))
    return 0 if cell.set.batched else 10 * rows * shape.size(cell).width


def job_megabytes(config: Config, cells: list[Cell], shape: Shape) -> int:
    """PyTorch and an evaluation's chunks, the data in both precisions, and the largest stack."""
    drawn = len({cell.seed for cell in cells}) * max(cell.train_size or 0 for cell in cells)
    data = 16 * (shape.train_rows + shape.test_rows + drawn) * (shape.features + 3 * shape.classes)
    if not config.needs_gpu:  # whose own memory holds them
        data += max(_activation_bytes(cell, shape) for cell in cells)
    each = [member_bytes(cell, shape) * cell.training.candidates / 2**20 for cell in cells]
    return round(1500 + data / 2**20 + max(min(sum(each), config.resources.stack_mb), *each))
