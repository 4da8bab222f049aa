import numpy as np
import pytest

import hbounds as hb
from hbounds.analysis.regret_split import BestInClass
from hbounds.certificates.interface import Certifier
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Risk
from hbounds.reporting.tabulate import write_tables
from tests.sweeps import LEAN, sweep

OWN = Risk(Interval(0.5, 0.6), Interval.exact(0.1), Interval.exact(np.zeros(1)))


def test_the_ends_of_r_star_take_members_at_larger_gamma_and_proofs_at_smaller():
    known = BestInClass()
    known.add_member("mine", 0.1, Interval(0.35, 0.45))
    known.add_member("mine", 0.2, Interval(0.4, 0.4))  # under a stronger adversary it still counts
    known.add_member("other loss", 0.1, Interval(0.2, 0.2))
    known.add_member("mine", 0.0, Interval(0.3, 0.3))  # under a weaker one it says nothing
    known.add_lower_end("mine", 0.0, 0.25)  # but a lower end does
    known.add_lower_end("mine", 0.2, 0.39)
    found = known.split("mine", 0.1, OWN, gapless=False)
    assert [*found.best_in_class, *found.estimation_error, *found.gap] == pytest.approx(
        [0.25, 0.4, 0.1, 0.35, 0.15, 0.3]
    )
    assert (found.estimation_error_estimate, found.gap_estimate) == pytest.approx((0.15, 0.25))
    free = known.split("mine", 0.1, OWN, gapless=True)
    assert [*free.estimation_error, *free.gap] == pytest.approx([0.4, 0.5, 0, 0])


def test_ends_may_cross_by_rounding_alone():
    assert tuple(Interval(1 + 1e-12, 1.0).checked("it")) == (1, 1)
    with pytest.raises(Unsound, match=r"the lower is 1\.001, but the upper is 1\b"):
        Interval(np.array([0, 1.001]), np.ones(2)).checked("it")
    with pytest.raises(Unsound, match=r"C\*"):
        Risk.of(Interval.exact(np.array([0.2])), Interval.exact(np.array([0.3])))


@pytest.mark.parametrize("kind", ["linear", "relu"])
def test_an_unsound_certificate_fails_its_cells_and_no_others(tmp_path, monkeypatch, kind):
    honest = Certifier.lower_bounds
    monkeypatch.setattr(Certifier, "lower_bounds", lambda *given: honest(*given) + 0.5)
    options = {"hypotheses": {"h": {"kind": kind}}, "losses": "sum/exp", "gamma": [0, 0.05]}
    options["evaluation"] = LEAN | {"loss_branches": 0}
    plan, tables = sweep(tmp_path, **options)
    failed = tables.cells[tables.cells.gamma > 0].iloc[0]
    assert failed.status == "failed" and "is wrong" in failed.reason
    assert np.isnan(failed.surrogate_risk_hi)
    assert set(tables.bounds[tables.bounds.gamma > 0].verdict) == {"not_applicable"}
    assert "Failed, " in (plan.root / "tables/summary.txt").read_text()


def test_a_dual_bound_above_a_members_risk_fails_the_cell(tmp_path):
    plan, tables = sweep(tmp_path, evaluation={"calibrate": False, "fit_steps": 5})
    record = plan.store.fit(
        plan.config.cells[tables.cells.cell_id[0]].fit_id(plan.config.evaluation)
    )
    values = record.values()
    record.write(values | {"surrogate_lo": values["surrogate_hi"] + 0.01})
    write_tables(plan)
    cells = hb.load_results(plan.root).cells
    assert cells.status.tolist() == ["failed", "ok"] and "ends of R* cross" in cells.reason[0]
