"""Verdicts and CPU times of the counterexample search, for every built-in loss.

Each loss is searched twice: as built in, and as a bare function whose C* must be found numerically.
"""

import math
import time

import torch
from tabulate import tabulate

from hbounds.calibration.claims import Consistency, Inequality
from hbounds.calibration.refutation import refute
from hbounds.calibration.search import ZeroOneSearch, calibrate
from hbounds.losses.base import Loss, PlainLoss
from hbounds.losses.catalog import LOSSES, PAPER_AUXILIARIES, PAPER_FAMILIES
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting

SWEPT = [*(f"{f}/{a}" for f in PAPER_FAMILIES for a in PAPER_AUXILIARIES), "logistic"]


def judge(spec: LossSpec, loss: Loss, classes: int) -> tuple[float, str, float]:
    """The floor, the verdict on each bound that applies, and the seconds for them all."""
    start = time.process_time()
    search = ZeroOneSearch(loss, classes, math.inf)
    refute(search, Consistency())
    setting = Setting.in_box(classes, spec.parameters, math.inf)
    verdicts = []
    for bound in results_for(spec.name, setting):
        if bound.transform and not bound.obstacle(setting):
            witness = refute(search, Inequality.gamma_form(bound.transform(setting)))
            surprise = bool(witness) != (bound.standing(setting) == "refuted")
            verdict = ("refuted" if witness else "not_refuted") + " (UNEXPECTED)" * surprise
            verdicts.append(f"{bound.variant} {verdict}")
    return search.curve().floor, ", ".join(verdicts), time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    for classes in (2, 3, 10):
        rows = []
        names = [name for name, entry in LOSSES.items() if not entry.takes_priors]
        for name in [*names, "c_loss:T=0.01"]:
            spec = LossSpec.parse(name)
            loss = spec.build()
            for form, each in [("built in", loss), ("function", PlainLoss(loss, loss.zero_sum))]:
                rows.append([name, form, *judge(spec, each, classes)])
        print(f"\nc = {classes}")
        print(tabulate(rows, ["loss", "as", "floor", "bounds", "seconds"], floatfmt=".4g"))
        start = time.process_time()
        for name in SWEPT:
            calibrate(LossSpec.parse(name).build(), classes, quick=True)
        print(f"{len(SWEPT)} quick curves: {time.process_time() - start:.1f} s", flush=True)
