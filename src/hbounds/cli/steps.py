"""What the workflow's rules run: `python -m hbounds.cli.steps RULE FILE [ARGUMENT…]`.

The FILE is the frozen config for `prepare` and `plan`, and the plan for all others. Each step
imports what it needs when it runs, since the others' libraries would take it seconds.
"""

import faulthandler
import json
import logging
import socket
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from hbounds.core.console import collect_garbage_seldom, exit_status
from hbounds.core.errors import InputError, Terminated, Unsound, under
from hbounds.core.files import atomic, stored_json, write_text
from hbounds.pipeline.planning.frozen_config import FrozenConfig
from hbounds.pipeline.planning.shapes import Shape
from hbounds.reporting.views import build_view
from hbounds.store.migration.configs import as_stored
from hbounds.store.plan import Plan
from hbounds.store.progress import BAD_INPUT, STOPPED
from hbounds.store.records import Store
from hbounds.store.stamps import stamp
from hbounds.store.steps import Step

log = logging.getLogger("hbounds")


def prepare(config_file: str, dataset: str) -> int:
    """Its output has the shape of each fold and norm, by the id of its record in the store."""
    from hbounds.pipeline.planning.preparation import prepare_dataset

    frozen = FrozenConfig.load(Path(config_file))
    step = Step(frozen.config.root, f"prepare/{dataset}")

    def work() -> None:
        with under(frozen.origin):
            shapes = prepare_dataset(frozen.config, dataset)
        content = {data_id: asdict(shape) for data_id, shape in shapes.items()}
        write_text(step.output, json.dumps(content, indent=1))
        stamp(Plan(as_stored(Store(step.root), frozen.config), jobs={}), step.name)

    return _noting_failure(step, work)


def plan(config_file: str, *prepared_files: str) -> int:
    from hbounds.pipeline.planning.planner import checked_plan
    from hbounds.pipeline.planning.tidying import tidy
    from hbounds.store.migration.unclaimed import supersede
    from hbounds.store.ownership import record_run

    frozen = FrozenConfig.load(Path(config_file))
    step = Step(frozen.config.root, "plan")

    def work() -> None:
        shapes: dict[str, Shape] = {}
        for file in prepared_files:
            with stored_json(Path(file)) as content:
                shapes |= {data_id: Shape(**shape) for data_id, shape in content.items()}
        with under(frozen.origin):
            checked = checked_plan(frozen.config, shapes)
        tidy(checked)
        supersede(checked)
        record_run(checked)
        checked.save(step.output)
        stamp(checked, step.name)

    return _noting_failure(step, work)


def trial(plan_file: str) -> None:
    """No rule: `plan` starts it, to keep a user's code and PyTorch in a process of their own."""
    from hbounds.pipeline.jobs.trial import try_user_code

    frozen = Plan.load(Path(plan_file))
    faulthandler.dump_traceback_later(frozen.config.limits.trial_seconds, exit=True)
    try_user_code(frozen)


def job(plan_file: str, output: str) -> int:
    """Of `train`, `fit` or `calibrate`. One that finds its work in the store only writes rows."""
    frozen = Plan.load(Path(plan_file))
    name = Path(output).relative_to(frozen.root).with_suffix("").as_posix()

    def work() -> None:
        if frozen.unfinished(frozen.jobs[name]):
            from hbounds.pipeline.jobs.tasks import run_job

            run_job(frozen, frozen.jobs[name])
        from hbounds.reporting.tables.job_rows import rows_of_job

        with atomic(Path(output)) as stream:
            rows_of_job(frozen, frozen.jobs[name]).to_parquet(stream, index=False)
        stamp(frozen, name)

    return _noting_failure(frozen.step(name), work)


def tabulate(plan_file: str, *job_outputs: str) -> None:
    from hbounds.reporting.tables.job_rows import cells_in

    frozen = Plan.load(Path(plan_file))
    build_view(frozen, "tabulate", cells_in(frozen.config.cells.values(), job_outputs))


def tabulate_dataset(plan_file: str, dataset: str, *job_outputs: str) -> None:
    from hbounds.config.wildcards import cells_by_dataset
    from hbounds.reporting.tables.job_rows import cells_in
    from hbounds.reporting.tabulate import write_dataset_tables

    frozen = Plan.load(Path(plan_file))
    step = frozen.step(f"tabulate_dataset/{dataset}")
    cell_ids = cells_in(cells_by_dataset(frozen.config)[dataset], job_outputs)
    write_dataset_tables(frozen, cell_ids, step.output.parent)
    stamp(frozen, step.name)


def report(plan_file: str) -> None:
    build_view(Plan.load(Path(plan_file)), "report")


def publish(plan_file: str) -> None:
    build_view(Plan.load(Path(plan_file)), "publish")


def follow(plan_file: str, last_plan_time: str) -> None:
    """No rule: the live publisher. It waits for a plan whose time is not the last one's."""
    from hbounds.reporting.mlflow.live import follow_sweep

    follow_sweep(Path(plan_file), int(last_plan_time))


def _noting_failure(step: Step, work: Callable[[], None]) -> int:
    """The exit status. The reason for a failure is left for `hbounds status` and for MLflow."""
    step.stamp_file.unlink(missing_ok=True)
    write_text(step.failure, f"the job on {socket.gethostname()} {STOPPED}")
    try:
        work()
    except KeyboardInterrupt:  # no failure: the step is pending again
        step.failure.unlink(missing_ok=True)
        raise
    except (Exception, Terminated) as error:
        expected = isinstance(error, InputError | OSError | Terminated | Unsound)
        reason = str(error) if expected else f"{type(error).__name__}: {error}"
        print(f"error: {reason}", file=sys.stderr)
        if not expected:
            traceback.print_exc()
        write_text(step.failure, BAD_INPUT + reason if isinstance(error, InputError) else reason)
        return 3
    step.failure.unlink(missing_ok=True)
    return 0


_JOBS = ("train", "fit", "calibrate")
_STEPS: dict[str, Callable[..., int | None]] = {
    "prepare": prepare,
    "plan": plan,
    "trial": trial,
    **dict.fromkeys(_JOBS, job),
    "tabulate": tabulate,
    "tabulate_dataset": tabulate_dataset,
    "report": report,
    "publish": publish,
    "follow": follow,
}


def main(rule: str, *arguments: str) -> int:
    return _STEPS[rule](*arguments) or 0


if __name__ == "__main__":
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%X"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if sys.argv[1] in _JOBS:
        collect_garbage_seldom()
    else:  # only a job has cycles that hold large tensors
        collect_garbage_seldom(allocations=300_000)
    sys.exit(exit_status(lambda: main(*sys.argv[1:])))
