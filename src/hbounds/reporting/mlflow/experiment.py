"""A sweep's experiment in MLflow, and which of its runs are the sweep's."""

import uuid
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hbounds.core.files import digest, write_text
from hbounds.reporting.mlflow import saved_view
from hbounds.reporting.mlflow.database import artifact_folder
from hbounds.store.tracking import Tracking

REPORT = "report"  # the key of the run that carries the tables and figures
_KEY = "hbounds.key"  # a run's tag: its cell's id, or `REPORT`
_PROJECT = "hbounds.project"  # a run's tag: on a shared server, two folders may use one name
_SWEEP = "hbounds.sweep."  # how an experiment's tags begin that name a sweep; a user may rename it


def open_experiment(client: Any, root: Path) -> Any:
    """That of the sweep in this folder, once it exists, is not deleted, and has its saved view."""
    experiment = _find_or_create(client, root)
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    wanted_tags = {_SWEEP + digest(root.name): root.name, saved_view.TAG: saved_view.STATE}
    for name, value in wanted_tags.items():
        if experiment.tags.get(name) != value:
            client.set_experiment_tag(experiment.experiment_id, name, value)
    return client.get_experiment(experiment.experiment_id)


def _find_or_create(client: Any, root: Path) -> Any:
    from mlflow.entities import ViewType

    name = root.name
    database = Tracking.of(root.parent).database
    folder = artifact_folder(database, name) if database else None
    location = folder.as_uri() if folder else None
    everything = list(all_pages(partial(client.search_experiments, ViewType.ALL)))
    for experiment in everything:
        if _SWEEP + digest(name) in experiment.tags or experiment.artifact_location == location:
            return experiment

    namesake = next((experiment for experiment in everything if experiment.name == name), None)
    if namesake:
        sweeps = [sweep for tag, sweep in namesake.tags.items() if tag.startswith(_SWEEP)]
        if not any((root.parent / sweep).exists() for sweep in sweeps):
            return namesake
        name = f"{name} ({digest(name)[1:7]})"  # a user has given its name to another sweep's
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    return client.get_experiment(client.create_experiment(name, location))


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """The results of one of the client's searches, which come a page at a time."""
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


class Experiment:
    """It lists the sweep's runs and their models once, and then keeps track of its own changes."""

    def __init__(self, client: Any, root: Path) -> None:
        self.client = client
        self.root = root
        found = open_experiment(client, root)
        self.id: str = found.experiment_id
        # The runs in the output folder's own database name no project, however it is addressed.
        own_database = root.parent.resolve() / "mlflow.db"
        own_location = artifact_folder(own_database, root.name).as_uri()
        is_opened_directly = Tracking.of(root.parent).database == own_database
        self._is_local = is_opened_directly or found.artifact_location == own_location
        self._changed: set[str] = set()

    @cached_property
    def _project(self) -> str:
        file = self.root / "mlflow-project"
        if not (self._is_local or file.exists()):
            write_text(file, uuid.uuid4().hex)
        return file.read_text() if file.exists() else ""

    def _is_ours(self, run: Any) -> bool:
        """Where a run names no project, a cell's id shows it to be so; a report's key cannot."""
        tags = run.data.tags
        if _KEY not in tags:
            return False
        if _PROJECT not in tags:
            return self._is_local or tags[_KEY] != REPORT
        return tags[_PROJECT] == self._project or (self._is_local and not tags[_PROJECT])

    @cached_property
    def _runs(self) -> dict[str, Any]:
        """By key. Of two with one key it has an active one, and otherwise the earlier."""
        from mlflow.entities import ViewType

        search = partial(self.client.search_runs, [self.id], run_view_type=ViewType.ALL)
        runs = filter(self._is_ours, all_pages(search))
        best_last = sorted(runs, key=lambda run: (not is_deleted(run), -run.info.start_time))
        return {run.data.tags[_KEY]: run for run in best_last}

    def keys(self) -> list[str]:
        return list(self._runs)

    def run(self, key: str) -> Any | None:
        """As MLflow has it now."""
        if key in self._changed:
            self._runs[key] = self.client.get_run(self._runs[key].info.run_id)
            self._changed.remove(key)
        return self._runs.get(key)

    def run_id(self, key: str) -> str:
        return self._runs[key].info.run_id

    def note_change(self, key: str) -> None:
        self._changed.add(key)

    def create_run(self, key: str, name: str, start_time: int) -> Any:
        tags = {_KEY: key, _PROJECT: "" if self._is_local else self._project}
        self._runs[key] = self.client.create_run(self.id, start_time, tags, name)
        return self._runs[key]

    @cached_property
    def models(self) -> dict[str, list[Any]]:
        """The logged models, by the id of the run that they come from."""
        by_run: dict[str, list[Any]] = {}
        for model in all_pages(partial(self.client.search_logged_models, [self.id])):
            by_run.setdefault(model.source_run_id, []).append(model)
        return by_run

    def is_registered(self, run: Any) -> bool:
        """Whether a version in the model registry is loaded from this run or from its models."""
        run_id = run.info.run_id
        ids = [run_id, *(model.model_id for model in self.models.get(run_id, ()))]
        return any(
            version.run_id == run_id or any(one in version.source for one in ids)
            for version in self._model_versions
        )

    @cached_property
    def _model_versions(self) -> list[Any]:
        return list(all_pages(self.client.search_model_versions))


def is_deleted(run: Any) -> bool:
    return run.info.lifecycle_stage != "active"
