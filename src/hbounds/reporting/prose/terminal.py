"""The summary that a sweep prints at its end."""

import textwrap
from collections.abc import Iterable

import pandas as pd
from tabulate import tabulate

from hbounds.reporting.prose.findings import Finding
from hbounds.reporting.prose.wording import dataset_name, target_risk, threat
from hbounds.targets.catalog import TARGETS

_MOST_BLOCKS = 12  # of the summary, each for one dataset
_COLUMNS = 4  # the setups in one block
_MARKS = {"holds": " ✓", "violated": " ✗", "undecided": " ?"}


def closing_summary(summary: pd.DataFrame, findings: Iterable[Finding]) -> str:
    blocks: dict[tuple[str, int], dict[str, dict[str, str]]] = {}
    setups: dict[str, list[str]] = {}
    # The verdict shown is that of a proved bound, where there is one.
    for row in summary[summary.hypothesis_label != "witness"].itertuples():
        name, setup = dataset_name(row), f"{row.hypothesis_label}, γ = {threat(row)}"
        if setup not in setups.setdefault(name, []):
            setups[name].append(setup)
        block = blocks.setdefault((name, setups[name].index(setup) // _COLUMNS), {})
        entries = block.setdefault(row.loss, {"loss": row.loss})
        error = target_risk(row, row.target_risk_lo, row.target_risk_hi, row.target_risk_std)
        # Of several proved bounds, one that is violated shows.
        if setup not in entries or (row.standing == "proved" and not entries[setup].endswith("✗")):
            verdict = "undecided" if row.basis == "estimate" else row.verdict
            entries[setup] = error + _MARKS.get(verdict if row.standing == "proved" else "", "")
    key = "Error at γ in %, mean ± sd over seeds. A proved bound: ✓ holds, ✗ violated, ? undecided."
    targets = [TARGETS[name] for name in summary.target.unique()]
    for quantity in dict.fromkeys(target.quantity for target in targets if not target.is_rate):
        key += f"\nA {quantity} is in the target's own units."
    if (summary.models > summary.seeds).any():
        key += "\nUnder cross-validation, the mean and sd are over the folds too."
    parts = [key] if blocks else []
    for (name, _), block in list(blocks.items())[:_MOST_BLOCKS]:
        parts.append(f"{name}\n{tabulate(block.values(), 'keys', disable_numparse=True)}")
    if len(blocks) > _MOST_BLOCKS:
        parts.append("The rest is in tables/summary.csv.")
    lines = []
    for found in findings:
        lines += textwrap.wrap(found.text, 100, subsequent_indent="  ")
        lines += [f"    {found.command}"] if found.command else []
    return "\n\n".join([*parts, "\n".join(lines)]) + "\n"
