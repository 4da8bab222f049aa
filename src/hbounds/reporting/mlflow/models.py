"""A run's model, as one of MLflow's logged models: listed under *Models*, and ready to register.

It is an export without the files for PyTorch alone, and its files are copies of the store's. It
declares no input schema, so a server takes JSON and comma-separated CSV.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hbounds.core.files import digest, sha256
from hbounds.reporting.mlflow.artifacts import Artifacts, Files, write_file
from hbounds.reporting.mlflow.experiment import Experiment
from hbounds.reporting.mlflow.runs import Run
from hbounds.store.exports import MODEL, PREPROCESSING

_NAME = "model"  # by which `runs:/RUN_ID/model` finds it
_CONTENT = "hbounds.content"  # a model's tag: a digest of its weights and its preprocessing


def log_model(experiment: Experiment, stored: Any, run: Run) -> str:
    """The id of the run's model. It finishes what an earlier call left undone.

    A logged model never changes, since it may be registered. Other weights get another.
    """
    from mlflow.entities import LoggedModelOutput

    client = experiment.client
    run_id = stored.info.run_id
    content = digest([sha256(Path(run.model[MODEL])), run.model.get(PREPROCESSING)])
    of_run = experiment.models.setdefault(run_id, [])
    model = next((one for one in of_run if one.tags.get(_CONTENT) == content), None)
    if model is None:
        tags = {_CONTENT: content}
        model = client.create_logged_model(experiment.id, _NAME, run_id, tags, run.parameters)
    if model.status != "READY":
        _store_files(client, model, run.model)
        of_run.insert(0, client.finalize_logged_model(model.model_id, "READY"))

    outputs = stored.outputs.model_outputs if stored.outputs else []
    if model.model_id not in [output.model_id for output in outputs]:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    return model.model_id


def delete_models(experiment: Experiment, stored: Any) -> None:
    """Those that hbounds logged for the run, with their files, which MLflow would keep."""
    for model in experiment.models.get(stored.info.run_id, ()):
        if _CONTENT in model.tags:
            if artifacts := Artifacts.at(model.artifact_location):
                artifacts.delete()
            experiment.client.delete_logged_model(model.model_id)


def _store_files(client: Any, model: Any, files: Files) -> None:
    if artifacts := Artifacts.at(model.artifact_location):
        artifacts.replace(files)
        return
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            write_file(Path(folder, name), content)
        client.log_model_artifacts(model.model_id, folder)
