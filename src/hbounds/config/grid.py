"""A checked config, the cells of its grid, and the ids under which their results are stored."""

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
from hbounds.core.errors import InputError
from hbounds.core.files import digest
from hbounds.core.settings import Stage, identity_of, key
from hbounds.core.validation import CountOrZero, NoneOrSeveral, Several, Switch, Text, one_of
from hbounds.data.dataset import Dataset, Points
from hbounds.data.limits import Limits
from hbounds.data.samples import training_sample
from hbounds.data.spec import DatasetSpec
from hbounds.data.targets import TargetSpec
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import HypothesisSet, Linear
from hbounds.losses.spec import LossSpec
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.witnesses import WITNESSES
from hbounds.training.objectives import PGD, Objective
from hbounds.training.settings import TrainingSettings, labels_of

# Raise a stage's number when its results or its defaults change, so that stored ones are redone.
# An earlier evaluation or fit is read until then.
REVISIONS = {"data": 1, "model": 2, "evaluation": 5, "fit": 5, "curve": 1, "validation": 1}
VALIDATION_ROWS = 2000  # the most that `select` attacks, unless there are more evaluation rows
_ZERO_ONE = TargetSpec()


def _id(stage: str, *values: Any, revision: int | None = None) -> str:
    return digest([stage, revision or REVISIONS[stage], *values])


@dataclass(frozen=True)
class NamedDataset:
    name: str
    spec: DatasetSpec
    train_sizes: tuple[int | None, ...]
    fingerprint: str  # of the spec with its files' bytes, taken when the config was read
    target: TargetSpec = _ZERO_ONE
    scale_stated: bool = False
    # By norm, where the store also holds an earlier, different reading: the format of this one.
    readings: tuple[tuple[float, int], ...] = ()
    draws_labels: bool = False  # a training row gets one label from its p(y|x), once

    @classmethod
    def of(
        cls, name: str, spec: DatasetSpec, sizes: tuple[Any, ...], target: TargetSpec = _ZERO_ONE
    ) -> "NamedDataset":
        return cls(name, spec, sizes, digest(spec.identity()), target)

    @property
    def key(self) -> str:
        """Its name in the config, without the value of a target's list."""
        return re.sub(r":(cost|k)=[-+\de.,]+$", "", self.name)

    def data_id(self, norm: float) -> str:
        return _data_id(self.fingerprint, norm, *(at for n, at in self.readings if n == norm))

    def check_sizes(self, rows: int) -> None:
        size = max(size or 0 for size in self.train_sizes)
        if size > rows and not self.spec.is_endless:
            key = f"datasets.{self.key}.train_size"
            raise InputError(f"{key}: {size} is more than the {rows} training rows; lower it")


@dataclass(frozen=True)
class NamedHypothesis:
    name: str
    label: str  # the name, with the values of any keys that were lists
    set: HypothesisSet


@cache
def _data_id(*values: Any) -> str:
    return _id("data", *values)


@dataclass(frozen=True)
class Cell:
    """One point of the grid. A witness has `given` scores in place of training."""

    dataset: NamedDataset
    train_size: int | None
    hypothesis: NamedHypothesis
    loss: LossChoice
    norm: float
    gamma: float
    seed: int
    training: TrainingSettings
    given: tuple[float, ...] = ()
    objective: Objective = PGD
    revision: int = 1  # of its training
    training_label: str = ""  # the values of any keys of `training` that were lists
    validated: bool = False  # its config chooses among cells on the validation part

    @property
    def trained(self) -> bool:
        return self.set.trained and not self.given

    @property
    def held_out(self) -> float:
        """The share of its sample that it does not train on."""
        return self.training.validation if self.validated or self.training.candidates > 1 else 0.0

    def sample(self, data: Dataset) -> Points:
        """Its training rows, with any that are held out for validation."""
        if self.revision == 1:
            return data.train[: self.train_size]
        named = self.dataset
        return training_sample(data, named.spec, self.train_size, self.seed, named.draws_labels)

    @property
    def target(self) -> TargetSpec:
        return self.dataset.target

    @property
    def weighted(self) -> bool:
        """Whether the target's gains change its loss."""
        return self.loss.is_weighted and self.target.weighs

    def obstacle(self, gamma: float) -> str:
        return self.set.obstacle(gamma) or self.target.obstacle(gamma)

    @property
    def data_id(self) -> str:
        return self.dataset.data_id(self.norm)

    @property
    def set(self) -> HypothesisSet:
        """The set in the form that this cell's loss is trained in."""
        return self.hypothesis.set.for_loss(self.loss.spec.zero_sum)

    @property
    def skipped(self) -> str:
        """Why the cell cannot run, or nothing."""
        if self.set.tabular and self.train_size:
            return "kind `all` is trained on the evaluation points, so train_size does not apply"
        if reason := self.obstacle(self.gamma):
            return reason
        return (
            self.objective.obstacle(self.set, self.loss.built())
            if self.gamma and self.trained
            else ""
        )

    @cached_property
    def problem(self) -> str:
        """What R* depends on: the cell without its seed, sample and training settings."""
        identities = self.hypothesis.set.identity(), self.loss.spec.identity()
        target = [astuple(self.target), self.weighted] if self.target != _ZERO_ONE else []
        return digest([self.data_id, *identities, self.gamma, *target])

    @cached_property
    def id(self) -> str:
        warm_start = self.loss.warm_start and self.loss.warm_start.identity()
        training = identity_of(self.training, attacked=self.gamma > 0)
        own = [self.train_size, self.seed, training, warm_start]
        more = [] if self.objective == PGD else [str(self.objective)]
        revision = self.revision if self.trained else 1
        more += ["drawn"] if self.dataset.draws_labels and revision > 1 else []
        more += ["validated"] if self.held_out and self.training.candidates == 1 else []
        return _id("model", self.problem, self.given or own, *more, revision=revision)

    def evaluation_id(
        self, gamma: float, settings: EvaluationSettings, revision: int | None = None
    ) -> str:
        own = gamma == self.gamma
        revision = self._last_change(revision or REVISIONS["evaluation"], gamma)
        if not own and (self.set.batched or not gamma):
            revision = 1  # only the target's risk is kept, which changed only for a user's network
        return _evaluation_id(gamma, own, settings, self.loss.spec.knowledge(), revision)

    def _last_change(self, revision: int, gamma: float) -> int:
        """Revision 5 changed only the certificates of a user's network."""
        return 4 if revision == 5 and (self.set.batched or not gamma) else revision

    def validation_id(self, settings: EvaluationSettings) -> str:
        stage = Stage.EVALUATION | Stage.VALIDATION
        return _id("validation", settings.attack_alone().identity(stage, self.gamma))

    def fit_id(self, settings: EvaluationSettings, revision: int | None = None) -> str:
        warm_start = self.loss.warm_start and self.loss.warm_start.identity()
        revision = self._last_change(revision or REVISIONS["fit"], self.gamma)
        known = [] if revision == 1 else [self.loss.spec.knowledge()]
        keys = settings.identity(Stage.FIT, self.gamma)
        return _id("fit", self.problem, warm_start, keys, *known, revision=revision)

    def curve_id(self, classes: int, settings: EvaluationSettings | None = None) -> str:
        outputs = classes + len(self.target.actions)
        parts = [self.loss.spec.identity(), self.loss.spec.knowledge(), outputs]
        keys = settings.identity(Stage.CURVE, gamma=0.0) if settings else {}
        if keys:
            parts.append(keys)
        return _id("curve", *parts)

    @property
    def gapless(self) -> bool:
        """Whether R* is E C*, so that there is nothing to fit."""
        return self.dataset.spec.source == "witness" or (self.set.gapless and not self.gamma)


@cache
def _evaluation_id(
    gamma: float, own: bool, settings: EvaluationSettings, knowledge: Any, revision: int | None
) -> str:
    stage = Stage.EVALUATION | Stage.SURROGATE if own else Stage.EVALUATION
    return _id("evaluation", gamma, settings.identity(stage, gamma), knowledge, revision=revision)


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
        return Path(self.output) / self.name

    @property
    def needs_gpu(self) -> bool:
        return self.device == "cuda" or (self.resources.gpu and self.device == "auto")

    @property
    def size(self) -> int:
        axes = (self.hypotheses, self.losses, self.norm, self.gamma, self.objective, self.seeds)
        samples = sum(len(d.train_sizes) for d in self.datasets)
        return samples * len(self.training) * math.prod(map(len, axes))

    def check_models(self, features: int, classes: int) -> None:
        """Refuse a set or a batch that is past the `limits` at this shape of the data."""
        for named in self.hypotheses:
            if named.set.certified and named.set.batched:  # any other's size is a guess
                count = named.set.products(features, classes)
                what = f"hypotheses.{named.label}: a model has at least {count:,} parameters"
                self.limits.check("parameters", count, what, "use a smaller one")
            values = max(one.batch_size for one in self.training) * (
                features + named.set.width(classes)
            )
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
        others = [] if cell.given else [g for g in self.gamma if not cell.obstacle(g)]
        return list(dict.fromkeys([cell.gamma, *others]))

    def losses_on(self, data: NamedDataset) -> list[LossChoice]:
        return [choice.under(data.target.picks, len(data.target.actions)) for choice in self.losses]

    def grid(self) -> Iterator[Cell]:
        trainings = list(zip(self.training, labels_of(self.training), strict=True))
        for data, norm in product(self.datasets, self.norm):
            outer = data.train_sizes, self.hypotheses, self.gamma, self.objective, trainings
            cells = product(*outer, self.losses_on(data), self.seeds)
            for size, named, gamma, goal, (training, label), loss, seed in cells:
                how = training, (), goal, self.revision, label, bool(self.select)
                yield Cell(data, size, named, loss, norm, gamma, seed, *how)
        yield from self._witnesses()

    def _witnesses(self) -> Iterator[Cell]:
        constants, unused = NamedHypothesis("witness", "witness", Linear()), TrainingSettings()
        for name, witness in WITNESSES.items() if self.witnesses else ():
            data = NamedDataset.of(f"witness:{name}", DatasetSpec("witness", name), (None,))
            for loss in witness.losses:
                choice, threat = LossChoice(LossSpec.parse(loss)), (math.inf, witness.gamma)
                yield Cell(data, None, constants, choice, *threat, 0, unused, witness.scores)
