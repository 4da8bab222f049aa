"""A checked config, the cells of its grid, and the ids under which their results are stored.

A record's id is a hash of all that its content depends on, so finished work is found again under
any config that asks for the same thing. Each id builds on those before it:

    data  →  problem (with the set, loss, γ and target)  →  model  →  evaluation, validation
                                                         →  fit

An optional part is appended only where it applies, which keeps the ids of released stores.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from hbounds.config.resources import Resources
from hbounds.config.top_level_types import Confidence, Gamma, Norm, OutputFolder, SweepName
from hbounds.core.errors import InputError, under
from hbounds.core.files import digest
from hbounds.core.settings import Stage, identity_of, key
from hbounds.core.validation import CountOrZero, NoneOrSeveral, Several, Switch, Text, one_of
from hbounds.data.corruption import NO_CORRUPTION, Corruption
from hbounds.data.dataset import Dataset, Description, Points
from hbounds.data.limits import Limits
from hbounds.data.samples import training_sample
from hbounds.data.spec import DatasetSpec
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import HypothesisSet, Linear
from hbounds.losses.spec import LossSpec
from hbounds.targets.spec import TargetSpec
from hbounds.targets.zero_one import ZeroOneSpec
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.witnesses import WITNESSES
from hbounds.training.objectives import PGD, Objective
from hbounds.training.settings import TrainingSettings, labels_of

# The revision of each kind of record enters its id. Raise it when the results or the defaults of
# that kind change, so that stored ones are redone. A change to every evaluation raises all four of
# their numbers, and one to every fit raises both.
REVISIONS = {
    "data": 1,
    "model": 3,
    "untrained model": 1,  # a witness, or a network whose weights are only measured
    "evaluation": 8,
    "evaluation at another gamma": 1,  # it holds only the target's risk
    "evaluation of an attacked network": 7,  # a user's, at any γ > 0
    "evaluation at the training part's class shares": 9,
    "validation": 1,
    "fit": 5,
    "fit of an attacked network": 7,
    "curve": 1,
}
VALIDATION_ROWS = 2000  # the most that `select` attacks, unless there are more evaluation rows
_ZERO_ONE = ZeroOneSpec()


def record_id(stage: str, revision: int, *parts: Any) -> str:
    """The id of a record whose content depends on the `parts`, which are plain JSON values."""
    return digest([stage, revision, *parts])


@dataclass(frozen=True)
class NamedDataset:
    """One dataset of the grid: an entry of `datasets`, at one of its lists' values and folds."""

    name: str
    spec: DatasetSpec
    train_sizes: tuple[int | None, ...]
    fingerprint: str  # of the spec with its files' bytes, taken when the config was read
    target: TargetSpec = _ZERO_ONE
    scale_stated: bool = False  # whether the config names a `scale`, as given weights demand
    # For each norm at which the store holds several readings of the data, which one is meant.
    readings: tuple[tuple[float, int], ...] = ()
    draws_labels: bool = False  # a training row gets one label from its p(y|x), once
    file_bytes: int = 0  # from which its shape is guessed, to cut its cells into jobs
    corruption: Corruption = NO_CORRUPTION  # of its training rows

    @classmethod
    def of(
        cls, name: str, spec: DatasetSpec, sizes: tuple[Any, ...], target: TargetSpec = _ZERO_ONE
    ) -> "NamedDataset":
        return cls(name, spec, sizes, digest(spec.identity()), target, file_bytes=spec.file_bytes())

    @property
    def key(self) -> str:
        """Its name in the config, without the values of any lists."""
        return re.sub(r":\w+=[^:]+$", "", self.name)

    @property
    def largest_train_size(self) -> int:
        """0 if it has no `train_size`."""
        return max(size or 0 for size in self.train_sizes)

    def data_id(self, norm: float) -> str:
        readings = [reading for at_norm, reading in self.readings if at_norm == norm]
        return _data_id(self.fingerprint, norm, *readings)

    def priors(self, data: Description) -> tuple[float, ...]:
        """The class shares of its training labels."""
        return self.corruption.priors(data.expected_train_counts)

    def has_one_distribution(self, data: Description) -> bool:
        """Whether a model's training rows are drawn as the evaluation rows are."""
        return not (self.corruption or data.shares_differ)

    def check_sizes(self, data: Description) -> None:
        with under(f"datasets.{self.key}"):
            rows = round(self.corruption.kept(data.expected_train_counts).sum())
        size = self.largest_train_size
        if size > rows and not self.spec.is_endless:
            place = f"datasets.{self.key}.train_size"
            raise InputError(f"{place}: {size} is more than the {rows} training rows; lower it")


@dataclass(frozen=True)
class NamedHypothesis:
    """One set of the grid: an entry of `hypotheses`, at one combination of its lists."""

    name: str
    label: str  # the name, with the values of any keys that were lists
    set: HypothesisSet


@dataclass(frozen=True)
class Cell:
    """One point of the grid: one model, and the records that are stored of it."""

    dataset: NamedDataset
    train_size: int | None
    hypothesis: NamedHypothesis
    loss: LossChoice
    norm: float
    gamma: float
    seed: int
    training: TrainingSettings
    given: tuple[float, ...] = ()  # a witness's scores, in place of training
    objective: Objective = PGD
    revision: int = 1  # of its training
    training_label: str = ""  # the values of any keys of `training` that were lists
    validated: bool = False  # its config chooses among cells on the validation part

    @property
    def set(self) -> HypothesisSet:
        """The set in the form that this cell's loss is trained in."""
        return self.hypothesis.set.for_loss(self.loss.spec.zero_sum)

    @property
    def target(self) -> TargetSpec:
        return self.dataset.target

    @property
    def trained(self) -> bool:
        return self.set.trained and not self.given

    @property
    def weighted(self) -> bool:
        """Whether the target's gains change its loss."""
        return self.loss.is_weighted and self.target.weighs

    @property
    def gapless(self) -> bool:
        """Whether R* is E C*, so that there is nothing to fit."""
        return self.dataset.spec.source == "witness" or (self.set.gapless and not self.gamma)

    @property
    def held_out(self) -> float:
        """The share of its sample that it does not train on."""
        chooses = self.validated or self.training.candidates > 1
        return self.training.validation if chooses else 0.0

    def sample(self, data: Dataset) -> Points:
        """Its training rows, with any that are held out for validation."""
        named = self.dataset
        return training_sample(
            data, named.spec, self.train_size, self.seed, named.draws_labels, named.corruption
        )

    def loss_on(self, data: Description) -> LossChoice:
        """Its loss, with the priors if it takes them."""
        if not self.loss.takes_priors:
            return self.loss
        return self.loss.with_priors(self.dataset.priors(data))

    @property
    def follows_training_shares(self) -> bool:
        """Whether its surrogate risk is the one under the training part's class shares.

        That is the risk which it minimized, and the balanced error is the same under any shares.
        """
        return self.target.ignores_class_shares and not self.weighted

    def surrogate_shares(self, data: Description) -> tuple[float, ...]:
        """Those to which its surrogate weighs the evaluation labels, or none to leave them be."""
        if not self.follows_training_shares:
            return ()
        if self.loss.spec.takes_priors:  # a bound needs the very same shares in both
            return self.loss_on(data).spec.priors
        return () if self.dataset.has_one_distribution(data) else self.dataset.priors(data)

    def obstacle(self, gamma: float) -> str:
        """Why its model cannot be evaluated at this γ, or nothing."""
        return self.set.obstacle(gamma) or self.target.obstacle(gamma)

    @property
    def skipped(self) -> str:
        """Why the cell cannot run, or nothing."""
        if self.set.tabular and self.train_size:
            return "kind `all` is trained on the evaluation points, so train_size does not apply"
        if self.set.tabular and self.dataset.corruption:
            return "kind `all` is trained on the evaluation points, which are not corrupted"
        if reason := self.obstacle(self.gamma):
            return reason
        if self.gamma and self.trained:
            return self.objective.obstacle(self.set, self.loss.built())
        return ""

    # The ids of its records.

    @property
    def data_id(self) -> str:
        return self.dataset.data_id(self.norm)

    @cached_property
    def problem(self) -> str:
        """A hash of what R* depends on: the cell without its seed, sample and training."""
        parts = [self.data_id, self.hypothesis.set.identity(), self.loss.spec.identity()]
        corruption = self.dataset.corruption
        if corruption and (self.loss.takes_priors or self.follows_training_shares):
            parts.append(astuple(corruption))
        if self.target == _ZERO_ONE:
            return digest([*parts, self.gamma])
        return digest([*parts, self.gamma, self.target.identity(), self.weighted])

    @property
    def warm_start_identity(self) -> list[Any] | None:
        return self.loss.warm_start.identity() if self.loss.warm_start else None

    @cached_property
    def id(self) -> str:
        """Of the cell, and of its model."""
        settings = identity_of(self.training, attacked=self.gamma > 0)
        training = [self.train_size, self.seed, settings, self.warm_start_identity]
        parts = [self.problem, self.given or training]
        if self.objective != PGD:
            parts.append(str(self.objective))
        if self.dataset.draws_labels and self.trained:
            parts.append("drawn")
        if self.dataset.corruption:
            parts.append(astuple(self.dataset.corruption))
        if self.held_out and self.training.candidates == 1:  # a list of `lr` is among the settings
            parts.append("validated")
        revision = self.revision if self.trained else REVISIONS["untrained model"]
        return record_id("model", revision, *parts)

    def evaluation_revision(self, gamma: float) -> int:
        if gamma and not self.set.batched:
            return REVISIONS["evaluation of an attacked network"]
        if gamma == self.gamma and self.follows_training_shares:
            return REVISIONS["evaluation at the training part's class shares"]
        return REVISIONS["evaluation" if gamma == self.gamma else "evaluation at another gamma"]

    def evaluation_id(
        self, gamma: float, settings: EvaluationSettings, revision: int | None = None
    ) -> str:
        """Of its model's measurement at this γ, which is stored in the model's folder."""
        stage = Stage.EVALUATION | Stage.SURROGATE if gamma == self.gamma else Stage.EVALUATION
        revision = revision or self.evaluation_revision(gamma)
        return _evaluation_id(revision, gamma, settings, stage, self.loss.spec.knowledge())

    def validation_id(self, settings: EvaluationSettings) -> str:
        """Of its model's target risk on the validation part, stored in the same folder."""
        keys = settings.attack_alone(self.gamma).identity(Stage.ALL, self.gamma)
        return record_id("validation", REVISIONS["validation"], keys)

    @property
    def fit_revision(self) -> int:
        is_attacked_network = self.gamma and not self.set.batched
        return REVISIONS["fit of an attacked network" if is_attacked_network else "fit"]

    def fit_id(self, settings: EvaluationSettings, revision: int | None = None) -> str:
        """Of the best-in-class fit, which all cells of its `problem` share."""
        return record_id(
            "fit",
            revision or self.fit_revision,
            self.problem,
            self.warm_start_identity,
            settings.identity(Stage.FIT, self.gamma),
            self.loss.spec.knowledge(),
        )

    def curve_id(self, classes: int, settings: EvaluationSettings) -> str:
        """Of its loss's calibration curve, on data with so many classes."""
        outputs = classes + len(self.target.actions)
        parts = [self.loss.spec.identity(), self.loss.spec.knowledge(), outputs]
        keys = settings.identity(Stage.CURVE, gamma=0.0)
        if keys:
            parts.append(keys)
        return record_id("curve", REVISIONS["curve"], *parts)


# The cells of a large grid share a few of these two ids, and ask for them again and again.


@cache
def _data_id(*parts: Any) -> str:
    return record_id("data", REVISIONS["data"], *parts)


@cache
def _evaluation_id(
    revision: int, gamma: float, settings: EvaluationSettings, stage: Stage, knowledge: Any
) -> str:
    return record_id("evaluation", revision, gamma, settings.identity(stage, gamma), knowledge)


@dataclass(frozen=True)
class Config:
    """A checked config. Its keys are the config's top-level ones; docs/config.md explains them.

    A top-level key enters ids only by way of a field of `Cell`.
    """

    name: SweepName = key(
        "sweep",
        "names its folder and its MLflow experiment; in a file, it defaults to the file's name",
        enters=Stage.NONE,
    )
    output: OutputFolder = key(
        "results",
        "a folder, from the working one; it also holds MLflow and downloads",
        enters=Stage.NONE,
    )
    datasets: tuple[NamedDataset, ...] = key((), "each under a name", axis=True, nested=True)
    hypotheses: tuple[NamedHypothesis, ...] = key((), "each under a name", axis=True, nested=True)
    losses: tuple[LossChoice, ...] = key(
        (), "names, or entries with options", axis=True, nested=True
    )
    objective: tuple[Objective, ...] = key(
        (PGD,), "names, or entries with a weight", axis=True, nested=True
    )
    norm: Several[Norm] = key(
        (math.inf,), "the norm of the adversary's ball: `inf`, 2 or 1", axis=True
    )
    gamma: Several[Gamma] = key((0.0,), "the adversary's radius, on the scaled features", axis=True)
    seeds: Several[CountOrZero] = key(
        (0,), "of the training sample, initial weights and batches", axis=True
    )
    select: NoneOrSeveral[Text] = key(
        (),
        "keys of a set, loss, objective or `training`, whose listed values are chosen among on the "
        "validation part",
    )
    confidence: Confidence = key(
        0.95, "the level of the population's intervals and the ranking", enters=Stage.NONE
    )
    witnesses: Switch = key(False, "add the counterexamples as cells of their own")
    device: Annotated[str, one_of("auto", "cpu", "cuda")] = key(
        "auto", "`auto` takes a GPU where there is one", enters=Stage.NONE
    )
    # Each is an axis, a name on it, and what is shown.
    display_names: tuple[tuple[str, str, str], ...] = key(
        (), "for the report: `{losses: {max/rho: ρ-margin}}`", enters=Stage.NONE, nested=True
    )
    training: tuple[TrainingSettings, ...] = key(
        (TrainingSettings(),), "how models are trained", nested=True
    )
    evaluation: EvaluationSettings = key(
        EvaluationSettings(), "the budgets of attacks, certificates and fits", nested=True
    )
    resources: Resources = key(
        Resources(), "how work is cut up and run", enters=Stage.NONE, nested=True
    )
    limits: Limits = key(
        Limits(), "sizes past which a sweep is refused", enters=Stage.NONE, nested=True
    )

    # These are no keys.
    text: str = ""  # the config as YAML, for the report
    origin: str = ""  # its file, from the sweep's folder
    overrides: str = ""  # those of `--config`, as JSON
    reads: tuple[tuple[str, str], ...] = ()  # each file that a user's code opens, and its SHA-256
    revision: int = 1  # of its cells' training

    @property
    def root(self) -> Path:
        """The sweep's folder."""
        return Path(self.output) / self.name

    @property
    def needs_gpu(self) -> bool:
        return self.device == "cuda" or (self.resources.gpu and self.device == "auto")

    @property
    def size(self) -> int:
        """The number of cells, without making them."""
        axes = (self.hypotheses, self.losses, self.norm, self.gamma, self.objective, self.seeds)
        samples = sum(len(dataset.train_sizes) for dataset in self.datasets)
        return samples * len(self.training) * math.prod(len(axis) for axis in axes)

    def check_models(self, features: int, classes: int) -> None:
        """Refuse a set or a batch that is past the `limits` at this shape of the data."""
        largest_batch = max(training.batch_size for training in self.training)
        for named in self.hypotheses:
            if named.set.certified and named.set.batched:  # any other's size is a guess
                count = named.set.products(features, classes)
                what = f"hypotheses.{named.label}: a model has at least {count:,} parameters"
                self.limits.check("parameters", count, what, "use a smaller one")
            values = largest_batch * (features + named.set.width(classes))
            what = f"training.batch_size: in {named.label}, a batch takes {values:,} activations"
            self.limits.check("activations", values, what, "lower it")

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """By id, ordered so that cells which can share a stack are neighbours."""
        cells: dict[str, Cell] = {}
        for cell in self.grid():
            cells.setdefault(cell.id, cell)  # under the 0/1 target, `weighted` changes nothing
        return cells

    def attacked_at(self, cell: Cell) -> list[float]:
        """The γ at which a cell's model is evaluated, its own first."""
        if cell.given:
            return [cell.gamma]
        others = (gamma for gamma in self.gamma if gamma != cell.gamma)
        return [cell.gamma, *(gamma for gamma in others if not cell.obstacle(gamma))]

    def losses_on(self, data: NamedDataset) -> list[LossChoice]:
        """The losses as they meet that dataset's target."""
        return [choice.under(data.target.picks, len(data.target.actions)) for choice in self.losses]

    def grid(self) -> Iterator[Cell]:
        """Every combination of the axes, and then any witnesses. Two may have the same id."""
        labels = dict(zip(self.training, labels_of(self.training), strict=True))
        for dataset, norm in product(self.datasets, self.norm):
            combinations = product(
                dataset.train_sizes,
                self.hypotheses,
                self.gamma,
                self.objective,
                labels.items(),
                self.losses_on(dataset),
                self.seeds,
            )
            for size, hypothesis, gamma, objective, (training, label), loss, seed in combinations:
                yield Cell(
                    dataset=dataset,
                    train_size=size,
                    hypothesis=hypothesis,
                    loss=loss,
                    norm=norm,
                    gamma=gamma,
                    seed=seed,
                    training=training,
                    objective=objective,
                    revision=self.revision,
                    training_label=label,
                    validated=bool(self.select),
                )
        if self.witnesses:
            yield from _witness_cells()


def _witness_cells() -> Iterator[Cell]:
    """The paper's counterexamples. Each has constant scores, and is not trained."""
    for name, witness in WITNESSES.items():
        dataset = NamedDataset.of(f"witness:{name}", DatasetSpec("witness", name), (None,))
        for loss in witness.losses:
            yield Cell(
                dataset=dataset,
                train_size=None,
                hypothesis=NamedHypothesis("witness", "witness", Linear()),
                loss=LossChoice(LossSpec.parse(loss)),
                norm=math.inf,
                gamma=witness.gamma,
                seed=0,
                training=TrainingSettings(),
                given=witness.scores,
            )
