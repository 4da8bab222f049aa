"""Bringing one of MLflow's runs up to date, and leaving what a user added to it.

`run` is what hbounds wants to show, and `stored` is MLflow's entity as it was before.
"""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hbounds.core.files import digest
from hbounds.reporting.mlflow.artifacts import Artifacts, Files, each_file
from hbounds.reporting.mlflow.experiment import REPORT, Experiment, is_deleted
from hbounds.reporting.mlflow.migration import MODEL_FILES, adopt_files, presumed_tags
from hbounds.reporting.mlflow.models import log_model
from hbounds.reporting.mlflow.runs import RUNNING, CurveValue, Run
from hbounds.reporting.mlflow.saved_view import CURRENT
from hbounds.reporting.mlflow.times import milliseconds

# Tags in which hbounds keeps what it last wrote.
_NAME = "hbounds.name"
_FILES = "hbounds.files"  # a digest of the artifacts
_WRITTEN = "hbounds.tags"  # a digest of each other tag's value
_STEPS = "hbounds.steps"  # the last step of each curve

_RUN_NAME = "mlflow.runName"
_STALE = "(not in the config) "
_MODEL_METRICS = ("clean_error", "robust_error")  # by which the page *Models* can sort


def update(experiment: Experiment, run: Run) -> None:
    """Create, restore or amend it. The next call finishes one that was cut off."""
    client = experiment.client
    stored = experiment.run(run.key)
    if stored is None:
        stored = experiment.create_run(run.key, run.name, milliseconds(run.times().start))
    elif is_deleted(stored):
        client.restore_run(stored.info.run_id)
    experiment.note_change(run.key)
    run_id = stored.info.run_id

    files_stamp = _store_files(client, stored, run)
    model_id = log_model(experiment, stored, run) if run.model else None
    _log_dataset(client, stored, run)

    curve_values, last_steps = _new_curve_values(stored, run.curves)
    metrics = _changed_metrics(stored, run, model_id) + [_metric(*new) for new in curve_values]
    parameters = {n: text for n, text in run.parameters.items() if n not in stored.data.params}
    tags = _sparing_the_users(stored, run.tags | _changed_parameters(stored, run))
    tags |= {CURRENT: "true", _FILES: files_stamp, _STEPS: last_steps} | _named(stored, run.name)
    _log(client, stored, tags, parameters, metrics)

    if run.status != stored.info.status:
        if run.status == RUNNING:
            client.update_run(run_id, RUNNING)
        else:
            client.set_terminated(run_id, run.status, milliseconds(run.times().end))


def mark_stopped(experiment: Experiment, key: str) -> None:
    """A run that is still shown as running, though no job is at work on its cell."""
    stored = experiment.run(key)
    if stored and stored.info.status == RUNNING and not is_deleted(stored):
        experiment.note_change(key)
        _log(experiment.client, stored, _sparing_the_users(stored, {"status": "pending"}))
        experiment.client.set_terminated(stored.info.run_id, "KILLED")


def mark_stale(experiment: Experiment, key: str) -> None:
    """A run whose cell the config no longer names."""
    stored = experiment.run(key)
    if stored and stored.data.tags.get(CURRENT) != "false" and not is_deleted(stored):
        experiment.note_change(key)
        _adopt_earlier_files(stored, MODEL_FILES)
        name = _STALE + stored.data.tags.get(_NAME, stored.info.run_name)
        _log(experiment.client, stored, {CURRENT: "false"} | _named(stored, name))


def _log(
    client: Any,
    stored: Any,
    tags: dict[str, str],
    parameters: dict[str, str] | None = None,
    metrics: Sequence[Any] = (),
) -> None:
    """Of the tags, it writes those that have changed, and deletes those that are empty."""
    from mlflow.entities import Param, RunTag

    run_id = stored.info.run_id
    had = stored.data.tags
    for name in [name for name, text in tags.items() if not text and name in had]:
        client.delete_tag(run_id, name)
    new_tags = [
        RunTag(name, text) for name, text in tags.items() if text not in ("", had.get(name))
    ]
    new_parameters = [Param(name, text) for name, text in (parameters or {}).items()]
    if metrics or new_parameters or new_tags:
        client.log_batch(run_id, metrics, new_parameters, new_tags)


def _metric(name: str, value: float, step: int = 0, model_id: str | None = None) -> Any:
    from mlflow.entities import Metric

    return Metric(name, value, milliseconds(time.time()), step, model_id=model_id)


def _changed_metrics(stored: Any, run: Run, model_id: str | None) -> list[Any]:
    """A model that the run did not have before needs its metrics, changed or not."""
    outputs = stored.outputs.model_outputs if stored.outputs else []
    is_new_model = model_id not in [None, *(output.model_id for output in outputs)]
    metrics = []
    for name, value in run.metrics.items():
        had = stored.data.metrics.get(name, math.nan)
        is_same = had == value or (math.isnan(had) and math.isnan(value))
        of_model = name in _MODEL_METRICS
        if not is_same or (of_model and is_new_model):
            metrics.append(_metric(name, value, model_id=model_id if of_model else None))
    return metrics


def _new_curve_values(stored: Any, curves: list[CurveValue]) -> tuple[list[CurveValue], str]:
    """Those past what was logged, and the tag that says how far that now is.

    A run of an earlier release has no such tag, and has its curves whole.
    """
    last_steps = json.loads(stored.data.tags.get(_STEPS, "{}"))
    whole = set(stored.data.metrics) - set(last_steps)
    new = [c for c in curves if c.name not in whole and c.step > last_steps.get(c.name, -1)]
    last_steps |= {value.name: value.step for value in new}
    return new, json.dumps(last_steps) if last_steps else ""


def _changed_parameters(stored: Any, run: Run) -> dict[str, str]:
    """MLflow lets no parameter change, so a new value is the tag `<name>_now`."""
    had = stored.data.params
    return {
        f"{name}_now": text if had.get(name, text) != text else ""
        for name, text in run.parameters.items()
    }


def _log_dataset(client: Any, stored: Any, run: Run) -> None:
    from mlflow.entities import Dataset, DatasetInput

    has_one = stored.inputs and stored.inputs.dataset_inputs
    if run.tags.get("data_hash") and not has_one:
        dataset = Dataset(run.parameters["dataset"], run.tags["data_hash"][:8], "code", "{}")
        client.log_inputs(stored.info.run_id, [DatasetInput(dataset, [])])


def _store_files(client: Any, stored: Any, run: Run) -> str:
    """The tag that stands for them. A run that now has none keeps those that it had."""
    run_id = stored.info.run_id
    is_report = run.key == REPORT
    _adopt_earlier_files(stored, list(dict(each_file(run.files))) if is_report else MODEL_FILES)
    had = stored.data.tags.get(_FILES, "")
    stamp = _stamp(run.files) if run.files else had
    if stamp == had:
        return stamp
    artifacts = Artifacts.at(stored.info.artifact_uri)
    if artifacts and is_report:  # a figure that is no longer drawn is removed
        artifacts.replace(run.files)
        return stamp
    for name, content in run.files.items():
        if isinstance(content, str):
            client.log_text(run_id, content, name)
        else:
            client.log_artifact(run_id, str(content))
    return stamp


def _adopt_earlier_files(stored: Any, names: list[str]) -> None:
    if artifacts := Artifacts.at(stored.info.artifact_uri):
        adopt_files(artifacts, names)


def _stamp(files: Files) -> str:
    def of(content: Path | str) -> Any:
        if isinstance(content, str):
            return content
        return content.stat().st_size, content.stat().st_mtime_ns

    return digest({name: of(content) for name, content in each_file(files)})


def _sparing_the_users(stored: Any, wanted: dict[str, str]) -> dict[str, str]:
    """The `wanted` tags, except where the run's value is not the one that hbounds last wrote."""
    had = stored.data.tags
    written = json.loads(had[_WRITTEN]) if _WRITTEN in had else presumed_tags(stored, wanted)
    changed = {name for name in had.keys() & wanted.keys() if had[name] != wanted[name]}
    users = {name for name in changed if digest(had[name]) != written.get(name)}
    free = {name: text for name, text in wanted.items() if name not in users}
    written |= {name: digest(text) for name, text in free.items() if text}
    return free | {_WRITTEN: json.dumps(written, sort_keys=True)}


def _named(stored: Any, name: str) -> dict[str, str]:
    """A name that the user gave it stays."""
    is_ours = stored.data.tags.get(_NAME, stored.info.run_name) == stored.info.run_name
    return {_NAME: name} | ({_RUN_NAME: name} if is_ours else {})
