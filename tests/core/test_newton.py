"""Newton's method, on functions whose minimizers are known."""

from dataclasses import dataclass

import torch

from hbounds.core.newton import NewtonOptions, NewtonProblem, minimize


@dataclass
class Hyperbolas(NewtonProblem):
    """Σ √(1 + (x − centre)²), on which full Newton steps diverge from further than 1 away."""

    centres: torch.Tensor

    def select(self, rows):
        return Hyperbolas(self.centres[rows])

    def value(self, points):
        return self._heights(points).sum(-1)

    def gradient(self, points):
        return (points - self.centres) / self._heights(points)

    def hessian(self, points):
        return self._heights(points).pow(-3).diag_embed()

    def optimality_gap(self, points, gradient):
        return gradient.abs().sum(-1)

    def _heights(self, points):
        return (1 + (points - self.centres).square()).sqrt()


CENTRES = torch.tensor([[0.0, 0.0], [0.5, -0.1], [30.0, 2.0], [-7.0, 100.0]], dtype=torch.float64)
OPTIONS = NewtonOptions(tolerance=1e-12, max_steps=20, step_range=100.0)


def test_each_problem_of_a_batch_reaches_its_own_minimizer_in_few_steps():
    found = minimize(Hyperbolas(CENTRES), torch.zeros_like(CENTRES), OPTIONS)
    torch.testing.assert_close(found, CENTRES, atol=1e-12, rtol=0)


def test_a_problem_whose_hessian_is_useless_keeps_its_start_and_spoils_no_other():
    class WithOneBadHessian(Hyperbolas):
        def select(self, rows):
            return WithOneBadHessian(self.centres[rows])

        def hessian(self, points):
            is_bad = self.centres[:, 0] == 30
            return super().hessian(points).masked_fill(is_bad[:, None, None], -1.0)

    found = minimize(WithOneBadHessian(CENTRES), torch.zeros_like(CENTRES), OPTIONS)
    expected = CENTRES.clone()
    expected[2] = 0
    torch.testing.assert_close(found, expected, atol=1e-12, rtol=0)
