"""`hbounds audit`."""

import json
import math
from argparse import Namespace
from types import SimpleNamespace
from typing import Any

from tabulate import tabulate

from hbounds.api.auditing import audit
from hbounds.reporting.prose.wording import interval, result_name, verdict_text
from hbounds.targets.catalog import TARGETS


def main(arguments: Namespace) -> int:
    found = audit(**{k: v for k, v in vars(arguments).items() if k not in ("command", "json")})
    print(json.dumps(_strict(found), indent=2) if arguments.json else _text(found))
    return 0


def _strict(value: Any) -> Any:
    """JSON has no infinity: an end that is unbounded becomes null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _text(found: dict[str, Any]) -> str:
    lines = [f"{found['loss']} on {found['rows']:,} rows of {found['classes']} classes"]
    target = TARGETS[found["target"]]
    if not target.is_zero_one:
        form = ""
        if target.weighs:
            form = "; loss weighted" if found["weighted"] else "; loss unweighted"
        lines.append(f"target ({found['target']}): risk {found['target_risk']:.5f}{form}")
    rate = found["abstention_rate"]
    if rate is not None:
        rest = "" if rate == 1 else f"; the error on the rest is {found['kept_error']:.2%}"
        lines.append(f"handed over: {rate:.2%} of the rows{rest}")
    for side in ("target", "surrogate"):
        lo, hi = (found[f"{side}_regret_{end}"] for end in ("lo", "hi"))
        lines.append(f"{side} regret: {interval(lo, hi, digits=5)}")
    rows = [
        {
            "result": result_name(row),
            "Γ(r)": row.transform,
            "bound": interval(row.bound_lo, row.bound_hi, digits=5),
            "tightness": interval(row.tightness, row.tightness),
            "verdict": verdict_text(row),
            "reason": row.reason,
        }
        for row in (SimpleNamespace(**bound) for bound in found["bounds"])
    ]
    lines += ["", tabulate(rows, "keys", disable_numparse=True)]
    if found["worst_rows"]:
        lines += ["", "The rows that add most to the target regret, counted from 0:"]
        lines.append(tabulate(found["worst_rows"], "keys", floatfmt=".4f"))
    return "\n".join([*lines, *(f"note: {note}" for note in found["notes"])])
