"""A few lines of Python that reproduce a witness of `hb.check` from the exports of `hbounds` alone.

They set `loss`, `p` and `scores`, then C* as `least`, and print the two regrets `t` and `r`.
"""

import math
from collections.abc import Sequence

import numpy as np

from hbounds.calibration.curve import Point
from hbounds.calibration.examination import CheckRequest
from hbounds.core.settings import short
from hbounds.core.usercode.source import LiveCode
from hbounds.losses.spec import LossSpec


def reproduction(witness: Point, spec: LossSpec, request: CheckRequest) -> str:
    """The source. A live function goes by its name, which must be in scope where it is run."""
    target = request.target
    lines = [
        "import torch, hbounds as hb",
        f"loss = {_loss(spec)}",
        f"p = {_tensor(witness.p[: request.classes])}",
        f"scores = {_tensor(witness.scores)}",
    ]
    gain = "p"
    if target.weighs_labels:
        gain = "q"
        lines.append(f"q = {_gain(witness, request)}")

    if witness.certified:
        least = _minimal_risk(spec, request)
    else:
        least = _risk(_tensor(witness.best_scores), spec, request)
    lines.append(f"least = {least}")
    lines += target.regret_as_code(gain)
    lines.append(f"r = {_risk('scores', spec, request)} - least")
    lines.append("print(float(t), float(r))")
    return "\n".join(lines)


def _tensor(values: Sequence[float]) -> str:
    return f"torch.tensor([{', '.join(map(short, values))}], dtype=torch.float64)"


def _loss(spec: LossSpec) -> str:
    """The call of `hb.loss`."""
    arguments = [_function(spec.code, str(spec))]
    if spec.centred:
        arguments.append("zero_sum=True")
    if isinstance(spec.code, LiveCode):  # otherwise its text has the parameters
        arguments += [f"{key}={value!r}" for key, value in spec.given]
    if spec.priors:
        arguments.append(f"priors={list(spec.priors)}")
    if spec.minimal_risk:
        arguments.append(f"minimal_risk={_function(spec.minimal_risk, str(spec.minimal_risk))}")
    if spec.declares:
        arguments.append(f"declares={spec.declares!r}")
    return f"hb.loss({', '.join(arguments)})"


def _function(code: object, text: str) -> str:
    """A live function's name, or else the quoted text that names it."""
    if isinstance(code, LiveCode):
        return str(code).replace("<lambda>", "function")
    return repr(text)


def _gain(witness: Point, request: CheckRequest) -> str:
    """q = pG, where p is followed by any experts' chances of being right."""
    expert_chances = witness.p[request.classes :]
    outcomes = f"torch.cat([p, {_tensor(expert_chances)}])" if expert_chances else "p"
    matrix = request.target.gain(np.eye(len(witness.p))).tolist()
    return f"{outcomes} @ torch.tensor({matrix}, dtype=torch.float64)"


def _mass(spec: LossSpec, request: CheckRequest) -> str:
    """What the loss weighs each score's label by."""
    if request.weighs_by_gains:
        return "q"
    actions = len(request.target.actions)
    if actions and not spec.actions:
        return f"torch.nn.functional.pad(p, (0, {actions}))"
    return "p"


def _risk(scores: str, spec: LossSpec, request: CheckRequest) -> str:
    """The conditional risk of the scores that have this source."""
    if spec.actions:  # a user's function is asked only about the true labels
        classes = request.classes
        return f"loss({scores}.expand({classes}, -1), torch.arange({classes})) @ p"
    return f"loss.conditional_risk({scores}, {_mass(spec, request)})"


def _minimal_risk(spec: LossSpec, request: CheckRequest) -> str:
    """The lower end of C*."""
    box = f", box={short(request.box)}" if request.box < math.inf else ""
    if request.weighs_by_gains:
        return f"q.sum() * hb.minimal_conditional_risk(loss, q / q.sum(){box})[0]"
    return f"hb.minimal_conditional_risk(loss, {_mass(spec, request)}{box})[0]"
