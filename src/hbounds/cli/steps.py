"""What the workflow's rules run: `python -m hbounds.cli.steps PLAN STEP [NAME]`."""

import faulthandler
import gc
import logging
import socket
import sys
from pathlib import Path

from hbounds.core.console import exit_status
from hbounds.core.errors import InputError, Terminated, Unsound
from hbounds.core.files import write_text
from hbounds.reporting.views import VIEWS, build_view
from hbounds.store.migration.unclaimed import supersede
from hbounds.store.ownership import is_recorded, record_run
from hbounds.store.plan import Plan
from hbounds.store.progress import STOPPED

log = logging.getLogger("hbounds")


def _log_to(plan: Plan, name: str) -> None:
    plan.log(name).parent.mkdir(parents=True, exist_ok=True)
    for handler in (logging.FileHandler(plan.log(name), encoding="utf-8"), logging.StreamHandler()):
        handler.setFormatter(logging.Formatter(f"%(asctime)s {name[:16]}: %(message)s", "%X"))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


def _job(plan: Plan, name: str) -> int:
    write_text(plan.failure(name), f"the job on {socket.gethostname()} {STOPPED}")
    try:
        from hbounds.pipeline.jobs.tasks import run_job

        run_job(plan, plan.jobs[name])
    except KeyboardInterrupt:  # no failure: the job is pending again
        plan.failure(name).unlink(missing_ok=True)
        raise
    except (Exception, Terminated) as error:
        expected = isinstance(error, InputError | OSError | Terminated | Unsound)
        reason = str(error) if expected else f"{type(error).__name__}: {error}"
        log.error("error: %s", reason, exc_info=not expected)
        write_text(plan.failure(name), reason)
        return 3
    plan.failure(name).unlink(missing_ok=True)
    write_text(plan.receipt(name), "")
    return 0


def main(path: str, step: str, name: str = "") -> int:
    plan = Plan.load(Path(path))
    if step == "trial":
        from hbounds.pipeline.jobs.trial import try_user_code

        faulthandler.dump_traceback_later(plan.config.limits.trial_seconds, exit=True)
        try_user_code(plan)
        return 0
    if not is_recorded(plan):
        supersede(plan)
        record_run(plan)
    receipt = {"job": name, "publish": f"published-{name}"}.get(step, step)
    _log_to(plan, receipt)
    if step == "job":
        return _job(plan, name)
    if step in VIEWS:
        build_view(plan, step)
        return 0
    from hbounds.reporting.mlflow.publisher import publish_job

    publish_job(plan, name)
    write_text(plan.receipt(receipt), "")
    return 0


if __name__ == "__main__":
    # The libraries' objects last as long as the process, and each collection would walk them all.
    # A job's rare cycles can hold large tensors, so it collects sooner.
    gc.set_threshold(20_000 if sys.argv[2] == "job" else 300_000)
    status = exit_status(lambda: main(*sys.argv[1:]))
    gc.freeze()
    sys.exit(status)
