"""A sweep that runs in this process, without Snakemake or a report."""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd

from hbounds.config.parsing import parse_config
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import plan_config
from hbounds.reporting.tables.long_tables import long_tables


def cells(folder: str, **config: Any) -> pd.DataFrame:
    entries = {"name": "sweep", "output": folder, "losses": "logistic", **config}
    entries["evaluation"] = {"calibrate": False, "bound_labels": 0, **config.get("evaluation", {})}
    with redirect_stderr(StringIO()):
        plan = plan_config(parse_config(entries, Path()), "benchmark")
    for job in plan.jobs.values():
        run_job(plan, job)
    return long_tables(plan)["cells"]
