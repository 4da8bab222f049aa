"""Rough estimates of a job's time on one CPU core, and of its memory.

They size jobs and the requests to a cluster, and no result depends on them. Each is a count of
operations times a rate. A *pass* takes one point through a model, forward and back. The rates and
the counts that no setting gives are round empirical values, and have no derivation.
"""

from dataclasses import dataclass, replace

from hbounds.config.grid import VALIDATION_ROWS, Cell, Config
from hbounds.pipeline.planning.shapes import Shape
from hbounds.training.objectives import PGD


@dataclass(frozen=True)
class Seconds:
    """What one of each takes."""

    product: float = 8e-11  # a multiplication in a pass
    value: float = 0.6e-9  # the other work on one feature, score or unit of a pass
    value_in_l1: float = 2e-9  # the same under ℓ1, whose projection is dearer
    stacked_call: float = 7e-6  # a model's share of starting a pass over a stack's batch
    lone_call: float = 1e-3  # starting a pass by autograd
    update: float = 3e-5  # the optimizer's step for one model
    update_per_label: float = 4e-6  # the loss's gradient for each label that is averaged
    evaluation: float = 0.005  # the fixed part of one model's evaluation at one γ
    witness: float = 0.01
    network_node: float = 4e-4  # in the certificate of a user's network
    relu_node: float = 4e-6  # in the certificate of the default ReLU network on digits
    integer_program: float = 0.02  # for that network
    loss_node: float = 3e-6  # in narrowing a surrogate risk
    closed_form_loss_node: float = 1e-6  # the same where the node's bound has a closed form
    duality_gap_product: float = 7e-11  # a multiplication in a trained linear model's certificate
    newton_product: float = 2e-10  # a multiplication of one Newton step, over all steps of a fit
    meeting_point: float = 5e-5
    network_meeting_row: float = 1e-3  # an evaluation row's meeting points, for a user's network
    curve_per_class: float = 0.06
    longest_curve: float = 3.0


SECONDS = Seconds()
_MEGABYTE = 2**20
BASE_MEGABYTES = 1500  # PyTorch, and an evaluation's chunks
_RIVALS = 9  # the most labels that an attack aims at


def _pass_seconds(cell: Cell, shape: Shape) -> float:
    size = shape.size(cell)
    units = min(size.width, 1000) if cell.set.batched else 15 * size.width
    values = shape.features + 4 * shape.classes + units
    value_seconds = SECONDS.value if cell.norm > 1 else SECONDS.value_in_l1
    return SECONDS.product * size.products + value_seconds * values


# Training and evaluating a cell.


def training_passes(cell: Cell) -> float:
    """For each row of a batch."""
    if not cell.set.trained:
        return 0.0
    passes = 2.5  # with the gradient in the parameters
    if cell.gamma and cell.objective.attacks:
        passes += cell.training.attack_steps
    if cell.gamma and cell.objective.traces:
        passes += 4  # for the intervals
    return passes


def network_passes(config: Config, cell: Cell, shape: Shape) -> float:
    """For each evaluation row of a user's network, over all γ."""
    settings = config.evaluation
    passes = 0.0
    for gamma in config.attacked_at(cell):
        passes += 2  # its clean scores, in float64
        if gamma:
            goals: float = min(_RIVALS, shape.classes - 1)
            if gamma == cell.gamma:  # each label's loss is attacked too
                goals += 2 * shape.labels_per_point
            attacks = 1 + goals * settings.restarts
            passes += settings.attack_steps * attacks + settings.queries / 2 + 50
    return passes


def network_rows(cell: Cell, shape: Shape) -> int:
    """How many evaluation rows go through together on a CPU, as `Distribution.chunks` has it."""
    widest = max(shape.features, cell.set.width(shape.classes))
    rows = min(2**20 // widest, 2**23 // shape.size(cell).width, shape.test_rows)
    return max(1, rows)


def train_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    """To train a cell and evaluate it at every γ."""
    if cell.given:
        return SECONDS.witness
    rows = shape.test_rows if cell.set.tabular else cell.train_size or shape.train_rows
    seconds = cell.training.candidates * _training_seconds(cell, shape, rows)
    products = rows * shape.linear_weights**2
    if cell.set.closed_form and products <= 1e9:  # a duality gap then tells if it has converged
        seconds += SECONDS.duality_gap_product * products
    seconds += cell.training.candidates * _further_search_seconds(cell, shape)
    if cell.validated:
        seconds += _validation_seconds(config, cell, shape, rows)
    if not cell.set.batched:
        return seconds + _network_evaluation_seconds(config, cell, shape)
    for gamma in config.attacked_at(cell):
        seconds += _evaluation_seconds(config, cell, shape, gamma)
    if config.evaluation.certify:
        seconds += _narrowing_seconds(config, cell, shape)
    return seconds


def _training_seconds(cell: Cell, shape: Shape, rows: int) -> float:
    if not cell.set.trained:
        return 0.0
    batch_rows = rows / 10 if cell.set.tabular else cell.training.batch_size
    batch_seconds = batch_rows * _pass_seconds(cell, shape)
    if cell.set.batched and not cell.objective.traces:
        batch_seconds = SECONDS.stacked_call + 0.75 * batch_seconds
    else:
        batch_seconds += SECONDS.lone_call
    averaged_labels = 1 if cell.gamma else min(shape.labels_per_point, 12)
    update_seconds = SECONDS.update + SECONDS.update_per_label * averaged_labels
    step_seconds = training_passes(cell) * batch_seconds + update_seconds
    return cell.training.steps_for(rows) * step_seconds


def _further_search_seconds(cell: Cell, shape: Shape) -> float:
    """After training: for the optimization error, and for a ρ-margin loss's minimum."""
    if not cell.set.unbounded():
        return 0.0
    is_ramp = not cell.loss.spec.code and cell.loss.spec.build().ramp
    rows = 300_000 if is_ramp else 10_000  # over all steps and starts
    passes = 10 if cell.gamma else 2.5
    return rows * passes * _pass_seconds(cell, shape)


def _validation_seconds(config: Config, cell: Cell, shape: Shape, rows: int) -> float:
    """One more attack, on the target alone."""
    settings = config.evaluation
    held_out_rows = min(cell.held_out * rows, max(shape.test_rows, VALIDATION_ROWS))
    passes = 2
    if cell.gamma and not cell.set.closed_form:
        passes = settings.attack_steps * settings.restarts * min(_RIVALS + 1, shape.classes)
    return held_out_rows * passes * _pass_seconds(cell, shape)


def _network_evaluation_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    """Of a user's network, at every γ."""
    settings = config.evaluation
    all_rows_seconds = shape.test_rows * _pass_seconds(cell, shape)
    seconds = all_rows_seconds * network_passes(config, cell, shape)
    if settings.certify:
        attacked_gammas = [gamma for gamma in config.attacked_at(cell) if gamma]
        nodes = len(attacked_gammas) * settings.branches
        if cell.gamma:
            nodes += settings.loss_branches
        pass_for_each_unit = all_rows_seconds * shape.size(cell).width
        seconds += min(nodes * SECONDS.network_node, pass_for_each_unit)
    return seconds


def _evaluation_seconds(config: Config, cell: Cell, shape: Shape, gamma: float) -> float:
    """Of a member of a built-in set, at one γ."""
    settings = config.evaluation
    all_rows_seconds = 2 * shape.test_rows * _pass_seconds(cell, shape)  # in float64
    if not gamma:
        return SECONDS.evaluation + all_rows_seconds * (3 + shape.labels_per_point)
    attacks = 3 + shape.labels_per_point if gamma == cell.gamma else 3
    steps = 5 if cell.set.closed_form else settings.attack_steps * settings.restarts
    seconds = SECONDS.evaluation + all_rows_seconds * attacks * steps
    if settings.certify and cell.set.certified and not cell.set.closed_form:
        budget_seconds = settings.branches * SECONDS.relu_node
        if cell.norm != 2:  # whose ball no linear program describes
            budget_seconds += settings.milp_programs * SECONDS.integer_program
        # Beside the default network on digits, of 32 × 64 weights, which uses little of its budget.
        relative_size = cell.set.width(shape.classes) * shape.features / 2048
        share_used = min(1.0, 0.1 * relative_size + 0.05)
        seconds += budget_seconds * relative_size * share_used
    return seconds


def _narrowing_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    """To spend `loss_branches` on a model's surrogate risk."""
    if not cell.gamma or not cell.set.certified:
        return 0.0
    if cell.set.closed_form and shape.features <= 3:  # it is exact without branching
        return 0.0
    ball_is_a_square = shape.features == 2 and cell.norm > 2
    is_cheap = cell.set.closed_form or ball_is_a_square
    node_seconds = SECONDS.closed_form_loss_node if is_cheap else SECONDS.loss_node
    width = shape.features + cell.set.width(shape.classes)
    return config.evaluation.loss_branches * node_seconds * (0.5 + width / 100)


# The records that cells share.


def fit_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    """To fit the reference and R*, with the searches, the lower ends and the frontier."""
    if not cell.set.batched:  # a user's network has only meeting points
        return 1 + shape.test_rows * SECONDS.network_meeting_row
    settings = config.evaluation
    fitted_rows = min(shape.test_rows, settings.fit_points or shape.test_rows)
    seconds = 0.0
    for rows, warm in ((shape.train_rows, False), (fitted_rows, True)):
        fitted = replace(cell, training=settings.fit_training(rows, warm), objective=PGD)
        descents = 1 if cell.set.closed_form else 3  # a network descends further, on larger batches
        seconds += descents * _training_seconds(fitted, shape, rows)
        seconds += _further_search_seconds(cell, shape)
    if cell.set.unbounded():
        seconds += _search_seconds(config, cell, shape) / len(config.losses)  # they share it
        seconds += len(settings.frontier) * _frontier_level_seconds(cell, shape)
    seconds += _lower_end_seconds(config, cell, shape, fitted_rows)
    measuring_seconds = 60 * shape.test_rows * _pass_seconds(cell, shape)
    return seconds + measuring_seconds + 1.5 * _narrowing_seconds(config, cell, shape)


def _search_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    """Both searches for the least target risk: on the training rows, and on the evaluation rows."""
    starts = config.evaluation.starts + 32 if shape.linear_weights < 100 else 20
    rows_for_each_start = 2 * 25_600  # over all steps of both searches
    passes_for_each_row = 4.5 if cell.gamma else 2.5
    return 1 + starts * rows_for_each_start * passes_for_each_row * _pass_seconds(cell, shape)


def _frontier_level_seconds(cell: Cell, shape: Shape) -> float:
    if not cell.gamma:
        return 0.04
    labelled_rows = shape.test_rows * shape.labels_per_point
    return 0.1 + labelled_rows * (1e-5 + 200 * _pass_seconds(cell, shape))


def _lower_end_seconds(config: Config, cell: Cell, shape: Shape, rows: int) -> float:
    """For R*'s lower end: a small linear set's dual certificate, or else the meeting points."""
    weights = shape.linear_weights
    if not (cell.set.closed_form and weights < 2000):
        has_meeting_points = cell.gamma and shape.features <= 3
        return SECONDS.meeting_point * config.evaluation.meeting_points if has_meeting_points else 0

    newton_seconds = SECONDS.newton_product * (rows + weights) * weights**2
    seconds = 0.05 + (7 * newton_seconds if cell.gamma else newton_seconds)
    if shape.labels_per_point > 1:
        mixed_attacks = 8e-7 * shape.features
        set_bound = 1.8e-6 * shape.classes**2
        labelled_rows = shape.test_rows * shape.labels_per_point
        seconds += labelled_rows * (mixed_attacks if cell.gamma else set_bound)
    return seconds


def curve_seconds(config: Config, cell: Cell, shape: Shape) -> float:
    """To search a loss's calibration curve. A user's loss has only autograd."""
    seconds = min(SECONDS.longest_curve, SECONDS.curve_per_class * shape.classes)
    return 5 * seconds if cell.loss.spec.code else seconds


# Memory.


def member_bytes(cell: Cell, shape: Shape) -> int:
    """What one more model adds to a stack in training, with its optimizer's state and its batch."""
    if cell.set.tabular:
        return 40 * shape.test_rows * shape.classes
    size = shape.size(cell)
    if not cell.set.batched:  # it is held in both precisions, and once more for a checkpoint
        return 100 * size.parameters + 24 * cell.training.batch_size * shape.features
    return 40 * size.parameters + 24 * cell.training.batch_size * (shape.features + size.width)


def stack_size(config: Config, cell: Cell, shape: Shape) -> int:
    """How many cells like this one can train together within `stack_mb`."""
    cell_bytes = member_bytes(cell, shape) * cell.training.candidates
    return max(1, config.resources.stack_mb * _MEGABYTE // cell_bytes)


def _activation_bytes(cell: Cell, shape: Shape) -> int:
    """Of a user's network: for a batch and its gradients, or for an attack on each rival."""
    if cell.set.batched:
        return 0
    if not cell.set.trained:
        batches = 0
    elif cell.gamma and cell.objective.traces:
        batches = 6
    else:
        batches = 1 if cell.objective == PGD else 2
    rows = max(batches * cell.training.batch_size, _RIVALS * network_rows(cell, shape))
    return 10 * rows * shape.size(cell).width


def job_megabytes(config: Config, cells: list[Cell], shape: Shape) -> int:
    """For cells of one dataset: the process, the data in both precisions, and the largest stack."""
    seeds = len({cell.seed for cell in cells})
    sampled_rows = seeds * max(cell.train_size or 0 for cell in cells)
    rows = shape.train_rows + shape.test_rows + sampled_rows
    data_bytes = 16 * rows * (shape.features + 3 * shape.classes)
    if not config.needs_gpu:  # whose own memory would hold them
        data_bytes += max(_activation_bytes(cell, shape) for cell in cells)
    members = [member_bytes(cell, shape) * cell.training.candidates / _MEGABYTE for cell in cells]
    stack_megabytes = max(min(sum(members), config.resources.stack_mb), max(members))
    return round(BASE_MEGABYTES + data_bytes / _MEGABYTE + stack_megabytes)


def preparation_megabytes(shape: Shape) -> int:
    """The source, and a few copies of it in float64."""
    values = (shape.train_rows + shape.test_rows) * (shape.features + shape.classes)
    return round(BASE_MEGABYTES + 40 * values / _MEGABYTE)
