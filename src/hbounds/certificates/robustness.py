"""Whether a label's score stays strictly on top under every perturbation.

A row is *certified* once its margin over every rival is proved positive throughout the ball, and
*broken* once some z makes a margin 0 or less. Until then it is open. A linear model's rows are
decided in closed form. For other models, attacks and proofs take turns, from the cheapest to the
dearest, each on the rows that are still open:

    1. attack the least margin
    2. bound every margin by the certifier's `lower_bounds`
    3. attack the closest rivals one by one
    4. for a user's network, search without gradients
    5. refine the bounds, by the certifier's `prove_margins`
    6. decide what is left, by its `decide_margin`
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import Goal, Worst
from hbounds.certificates.attacked_rows import AttackedRows
from hbounds.certificates.interface import Certifier
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.losses.base import margin_ascent, rival_differences


@dataclass(frozen=True)
class RobustnessOptions:
    # How many rivals are attacked one by one: as many as AutoAttack's targeted attacks try.
    rivals: int = 9
    # A search without gradients may be lucky once, or at this share of the rows. If it breaks more
    # of those that gradients could not, then the gradients mislead.
    lucky_share: float = 0.01
    # It is then the only attack that works, and runs again with this many times the queries.
    longer_search: int = 5


ROBUSTNESS = RobustnessOptions()

# The key of the first goal is a one-hot label, and that of the second a function of the scores.
_LOWER_THE_MARGIN = Goal(
    lambda scores, one_hot_labels: -rival_differences(scores, one_hot_labels).amin(-1),
    margin_ascent,
)
_LOWER_A_FUNCTION = Goal(
    lambda scores, function: -(scores * function).sum(-1),
    lambda scores, function: -function,
)


@dataclass(frozen=True)
class Robustness:
    """What was found at each row."""

    robust: Interval  # of booleans [rows], from whether it is certified to whether it is unbroken
    z: Tensor  # with the least margin that was found, [rows, d]
    masked: Tensor  # whether only the search without gradients broke it, [rows]
    left_out: Tensor  # whether it is still open, and the budget ended before its turn: [rows]


def robustness(
    attack: AttackedRows, labels: Tensor, certify: Tensor, options: RobustnessOptions = ROBUSTNESS
) -> Robustness:
    """Examine the `labels` [rows], with proofs only where `certify` [rows] asks for them."""
    # A user's network is slow in float64, so only its counterexamples are scored that way.
    margins = _Margins.at_points(replace(attack, precise=attack.models.affine), labels, certify)
    if attack.certifier_class and attack.certifier_class.exact:
        for model in margins.by_model():
            model.solve_in_closed_form(model.attack.certifier())
    else:
        _attack_and_prove(margins, options)

    certified = (margins.lower > 0).all(-1)
    unbroken = margins.worst.value < 0
    if (certified & ~unbroken).any():
        raise Unsound("an attack breaks a point that is certified robust")
    left_out = margins.left_out & unbroken & ~certified
    return Robustness(Interval(certified, unbroken), margins.worst.z, margins.masked, left_out)


def masks_gradients(masked: Tensor, options: RobustnessOptions = ROBUSTNESS) -> bool:
    """Whether the search without gradients broke more rows, [rows], than luck explains."""
    return int(masked.sum()) > max(1, options.lucky_share * len(masked))


def _attack_and_prove(margins: "_Margins", options: RobustnessOptions) -> None:
    """The six steps. Gradient attacks take all the models at once, and the rest one at a time."""
    models = margins.by_model()
    covered = models if margins.attack.certifier_class else []
    in_float32 = [] if margins.attack.precise else models
    certifiers = [model.attack.certifier() for model in covered]

    margins.attack_least_margin()
    for model, certifier in zip(covered, certifiers, strict=True):
        model.bound_margins(certifier)
    margins.attack_each_rival(options)
    for model in in_float32:
        model.search_without_gradients(options)
    for model, certifier in zip(covered, certifiers, strict=True):
        model.refine_bounds(certifier)
        model.decide_the_rest(certifier)
    for model in in_float32:
        model.confirm_in_float64()


@dataclass(frozen=True)
class _OpenMargins:
    """The m margins that are not proved, at rows that are not broken."""

    rows: Tensor  # in order, [m]
    rivals: Tensor  # [m]
    functions: Tensor  # e_label − e_rival, [m, c]


@dataclass(frozen=True)
class _Margins:
    """What is known so far of each row's margins. The methods improve it in place."""

    attack: AttackedRows
    one_hot_labels: Tensor  # [rows, c]
    certify: Tensor  # whether a proof is wanted, [rows]
    clean_scores: Tensor  # [rows, c]
    worst: Worst  # its value is the least margin found, negated: a row is broken at 0 and above
    lower: Tensor  # positive where the margin over a rival is proved, and at the label: [rows, c]
    masked: Tensor  # whether only the search without gradients broke the row, [rows]
    left_out: Tensor  # whether the budget ended before one of its margins had its turn, [rows]

    @classmethod
    def at_points(cls, attack: AttackedRows, labels: Tensor, certify: Tensor) -> "_Margins":
        """Before any attack or proof."""
        z = torch.zeros_like(attack.x)
        scores = attack.search.scores(z)
        one_hot_labels = one_hot(labels, scores.shape[1]).to(scores)
        return cls(
            attack=attack,
            one_hot_labels=one_hot_labels,
            certify=certify,
            clean_scores=scores,
            worst=Worst(z, _LOWER_THE_MARGIN.value(scores, one_hot_labels)),
            lower=torch.full_like(scores, -math.inf).masked_fill(one_hot_labels > 0, math.inf),
            masked=torch.zeros_like(certify),
            left_out=torch.zeros_like(certify),
        )

    def by_model(self) -> list["_Margins"]:
        """Each model's part. Its tensors are views, so what it learns reaches the whole."""
        return [
            _Margins(**{name: value[rows] for name, value in vars(self).items()})
            for rows in self.attack.rows_by_model()
        ]

    def solve_in_closed_form(self, certifier: Certifier) -> None:
        """For an exact certifier, whose bounds are attained."""
        bounds = _margin_bounds(certifier, self.one_hot_labels)
        least, rival = bounds.min(-1)
        functions = self.one_hot_labels - one_hot(rival, bounds.shape[1])
        _, z = certifier.minimize_planes(functions)
        self.lower.copy_(bounds - certifier.rounding[:, None])
        self.worst.value.copy_(-least)
        self.worst.z.copy_(z)

    def attack_least_margin(self) -> None:
        rows = self._unbroken().nonzero()[:, 0]
        if len(rows):
            self._climb(rows, self.one_hot_labels[rows], _LOWER_THE_MARGIN)

    def bound_margins(self, certifier: Certifier) -> None:
        rows = (self._unbroken() & self.certify).nonzero()[:, 0]
        if len(rows):
            bounds = _margin_bounds(certifier[rows], self.one_hot_labels[rows])
            self.lower[rows] = bounds - certifier.rounding[rows, None]

    def attack_each_rival(self, options: RobustnessOptions) -> None:
        clean_margins = rival_differences(self.clean_scores, self.one_hot_labels)
        ranks = clean_margins.argsort(-1).argsort(-1)
        for _ in range(self.attack.restarts):
            margins = self._open_margins(ranks < options.rivals)
            if len(margins.rows):
                self._climb(margins.rows, margins.functions, _LOWER_A_FUNCTION)

    def search_without_gradients(self, options: RobustnessOptions) -> None:
        self._random_search(self.attack.queries)
        if masks_gradients(self.masked, options):
            self._random_search(options.longer_search * self.attack.queries)

    def refine_bounds(self, certifier: Certifier) -> None:
        (budget,) = self.attack.budgets
        margins = self._open_margins(self.certify[:, None])
        if len(margins.rows) == 0:
            return
        proofs = certifier.prove_margins(margins.rows, margins.functions, budget.branches)
        if proofs is None:
            return
        budget.branches -= proofs.spent
        self.lower[margins.rows[proofs.certified], margins.rivals[proofs.certified]] = math.inf
        if proofs.left_out is not None:
            self.left_out[margins.rows[proofs.left_out]] = True

        # Where a proof failed is a good place to look for a counterexample.
        failed = ~proofs.certified
        if failed.any() and proofs.z is not None:
            rows = margins.rows[failed]
            self._climb(rows, margins.functions[failed], _LOWER_A_FUNCTION, proofs.z[failed])
            self._try(rows, proofs.z[failed])

    def decide_the_rest(self, certifier: Certifier) -> None:
        (budget,) = self.attack.budgets
        margins = self._open_margins(self.certify[:, None])
        # The rows with the least left to prove come first, so that the budget decides the most.
        shortfall = -self.lower.clamp(max=0).sum(-1)
        given_up = set()
        for index in shortfall[margins.rows].argsort(stable=True).tolist():
            if budget.milp_programs <= 0:
                return
            row = margins.rows[index, None]
            if int(row) in given_up:
                continue
            budget.milp_programs -= 1
            proof = certifier[row].decide_margin(margins.functions[index], budget.milp_nodes)
            if proof is None:
                return
            if proof.certified.all():
                self.lower[row, margins.rivals[index]] = math.inf
            else:
                given_up.add(int(row))
            if proof.z is not None:
                self._try(row, proof.z)

    def confirm_in_float64(self) -> None:
        """Score each counterexample again. Where it then fails, try the clean point too."""
        precise = replace(self.attack, precise=True)
        rows = (self.worst.value >= 0).nonzero()[:, 0]
        self.worst.value[rows] = -math.inf
        for candidates in (self.worst.z, torch.zeros_like(self.worst.z)):
            if len(rows) == 0:
                return
            labels = self.one_hot_labels[rows]
            found = precise[rows].search.try_point(labels, _LOWER_THE_MARGIN, candidates[rows])
            self.worst.offer_at_(rows, found)
            rows = rows[found.value < 0]

    def _unbroken(self) -> Tensor:
        return self.worst.value < 0

    def _open_margins(self, among: Tensor) -> _OpenMargins:
        """Those within a mask that broadcasts to [rows, c]."""
        is_open = among & (self.lower <= 0) & self._unbroken()[:, None]
        rows, rivals = is_open.nonzero().T
        functions = self.one_hot_labels[rows].scatter(1, rivals[:, None], -1.0)
        return _OpenMargins(rows, rivals, functions)

    def _climb(self, rows: Tensor, key: Tensor, goal: Goal, start: Tensor | None = None) -> None:
        found = self.attack[rows].search.climb(key, goal, self.attack.steps, start)
        self._try(rows, found.z)

    def _random_search(self, queries: int) -> None:
        unproved = (self.lower <= 0).any(-1)
        rows = (self._unbroken() & unproved).nonzero()[:, 0]
        if queries == 0 or len(rows) == 0:
            return
        labels = self.one_hot_labels[rows]
        search = self.attack[rows].search
        found = search.search_without_gradients(labels, _LOWER_THE_MARGIN, queries)
        self.worst.offer_at_(rows, found)
        self.masked[rows] = found.value >= 0

    def _try(self, rows: Tensor, z: Tensor) -> None:
        """Keep each z [m, d] that gives its row a lower margin than any so far."""
        labels = self.one_hot_labels[rows]
        found = self.attack[rows].search.try_point(labels, _LOWER_THE_MARGIN, z)
        self.worst.offer_at_(rows, found)


def _margin_bounds(certifier: Certifier, one_hot_labels: Tensor) -> Tensor:
    """A lower bound on the label's margin over each rival, and ∞ at the label itself: [n, c]."""
    identity = one_hot_labels.new_ones(one_hot_labels.shape[1]).diag()
    bounds = certifier.lower_bounds_by_label(one_hot_labels, lambda label: label - identity)
    return bounds.masked_fill(one_hot_labels > 0, math.inf)
